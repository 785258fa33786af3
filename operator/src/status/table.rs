use std::fmt::{self, Display, Formatter};

use super::Overview;

impl Display for Overview {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let operator = &self.operator;
        let replicas = operator.replicas.iter().map(|replica| {
            vec![
                operator.namespace.clone(),
                replica.name.clone(),
                replica.version.clone(),
                replica.sidecars.to_string(),
            ]
        });
        table(
            out,
            &["NAMESPACE", "OPERATOR", "VERSION", "SIDECARS"],
            replicas,
        )?;

        let resources = self.resources.iter().map(|resource| {
            let held = resource
                .spread
                .as_ref()
                .map(|it| format!("{}/{}", it.current_sidecars, it.sidecars));
            let state = match (resource.ready, &resource.spread) {
                (false, _) => "Not ready",
                (true, Some(spread)) if spread.dry_run => "Dry run",
                (true, _) => "Ready",
            };
            let name = format!("{}/{}", resource.kind, resource.name);
            vec![
                resource.namespace.clone().unwrap_or_default(),
                name,
                state.into(),
                held.unwrap_or_default(),
            ]
        });
        table(
            out,
            &["NAMESPACE", "RESOURCE", "STATE", "CURRENT"],
            resources,
        )?;

        let workloads = self.workloads.iter().map(|workload| {
            let reasons: Vec<&str> = workload
                .warnings
                .iter()
                .map(|it| it.reason.as_str())
                .collect();
            vec![
                workload.namespace.clone(),
                format!("{}/{}", workload.kind, workload.name),
                match workload.reports_hidden {
                    true => format!("?/{}", workload.pods),
                    false => format!("{}/{}", workload.current, workload.pods),
                },
                workload.captures.join(","),
                workload.versions.join(","),
                reasons.join(","),
            ]
        });
        table(
            out,
            &[
                "NAMESPACE",
                "WORKLOAD",
                "CURRENT",
                "CAPTURE",
                "VERSION",
                "WARNINGS",
            ],
            workloads,
        )?;
        if self.workloads.is_empty() {
            writeln!(out, "No workload has a sidecar or asks for one.")?;
        }

        let unread = self.workloads.iter().flat_map(|workload| {
            workload.unread.iter().map(|count| {
                vec![
                    workload.namespace.clone(),
                    format!("{}/{}", workload.kind, workload.name),
                    count.topic.clone(),
                    count.reason.clone(),
                    count.records.to_string(),
                ]
            })
        });
        table(
            out,
            &["NAMESPACE", "WORKLOAD", "TOPIC", "REASON", "UNREAD"],
            unread,
        )?;

        let subject = |kind: &str, namespace: Option<&str>, name: &str| match namespace {
            Some(namespace) => format!("{kind} {namespace}/{name}"),
            None => format!("{kind} {name}"),
        };
        let of_resources = self.resources.iter().map(|it| {
            (
                subject(&it.kind, it.namespace.as_deref(), &it.name),
                &it.warnings,
            )
        });
        let of_workloads = self.workloads.iter().map(|it| {
            (
                subject(&it.kind, Some(&it.namespace), &it.name),
                &it.warnings,
            )
        });
        for (subject, warnings) in [("Operator".to_owned(), &operator.warnings)]
            .into_iter()
            .chain(of_resources)
            .chain(of_workloads)
        {
            for warning in warnings {
                writeln!(
                    out,
                    "{}",
                    printable(&format!(
                        "warning: {subject}: {}: {}",
                        warning.reason, warning.message
                    ))
                )?;
            }
        }
        for resource in &self.resources {
            let subject = subject(
                &resource.kind,
                resource.namespace.as_deref(),
                &resource.name,
            );
            for cause in &resource.not_checked {
                let line = format!("not checked: {subject}: {}", cause.message);
                writeln!(out, "{}", printable(&line))?;
            }
        }
        for cause in &self.not_checked {
            writeln!(out, "not checked: {}", cause.message)?;
        }
        match (self.has_warnings(), self.is_complete()) {
            (true, _) => Ok(()),
            (false, true) => writeln!(out, "No warnings."),
            (false, false) => writeln!(out, "Nothing found, but not everything was checked."),
        }
    }
}

/// Aligned columns and a blank line, or nothing if there are no rows.
fn table(
    out: &mut Formatter<'_>,
    titles: &[&str],
    rows: impl Iterator<Item = Vec<String>>,
) -> fmt::Result {
    let cell = |text: &String| {
        if text.is_empty() {
            "-".to_owned()
        } else {
            printable(text)
        }
    };
    let mut lines = vec![
        titles
            .iter()
            .map(|title| title.to_string())
            .collect::<Vec<_>>(),
    ];
    lines.extend(rows.map(|row| row.iter().map(cell).collect()));
    if lines.len() == 1 {
        return Ok(());
    }
    let width = |column: usize| {
        lines
            .iter()
            .map(|line| line[column].chars().count())
            .max()
            .unwrap_or(0)
    };
    let widths: Vec<usize> = (0..titles.len()).map(width).collect();
    for line in &lines {
        let cells: Vec<String> = line
            .iter()
            .zip(&widths)
            .map(|(text, &width)| format!("{text:width$}"))
            .collect();
        writeln!(out, "{}", cells.join("   ").trim_end())?;
    }
    writeln!(out)
}

/// Tenants choose some of this text, and an administrator's terminal shows it.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

#[cfg(test)]
mod tests {
    use super::super::{WorkloadOverview, warning};
    use super::*;

    #[test]
    fn workloads_line_up_and_their_warnings_stay_text() {
        let workload = WorkloadOverview {
            namespace: "shop".into(),
            kind: "Deployment".into(),
            name: "billing".into(),
            pods: 2,
            warnings: vec![warning("Odd", "a\x1b[2Jb")],
            ..Default::default()
        };
        let expected = "\
NAMESPACE   WORKLOAD             CURRENT   CAPTURE   VERSION   WARNINGS
shop        Deployment/billing   0/2       -         -         Odd

warning: Deployment shop/billing: Odd: a [2Jb
";
        assert_eq!(
            Overview {
                workloads: vec![workload],
                ..Default::default()
            }
            .to_string(),
            expected
        );
    }
}
