//! What the `topicveil.dev/` annotations of a pod ask for.

use std::collections::BTreeMap;

use serde_json::Value;
use topicveil_rules::pod::{
    CAPTURE_ANNOTATION, CONNECTION_ANNOTATION, CREDENTIALS_ANNOTATION, Capture, INJECT_ANNOTATION,
    MAX_BATCH_SIZE_ANNOTATION, PURPOSE_ANNOTATION, max_batch_size,
};
use topicveil_rules::{DEFAULT_CONNECTION, is_purpose};

use super::outline::Metadata;
use super::refusal::{Reason, Refusal};

const PREFIX: &str = "topicveil.dev/";
const MAX_LIST_LENGTH: usize = 64;

/// On a pod template: the annotations that came from its workload, without their prefix.
pub const COPIED_ANNOTATION: &str = "topicveil.dev/copied";

/// Each annotation, and the section and key of the sidecar's `resources` that it sets.
const RESOURCES: [(&str, &str, &str); 4] = [
    ("topicveil.dev/cpu-request", "requests", "cpu"),
    ("topicveil.dev/cpu-limit", "limits", "cpu"),
    ("topicveil.dev/memory-request", "requests", "memory"),
    ("topicveil.dev/memory-limit", "limits", "memory"),
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodAnnotations {
    pub inject: Option<bool>,
    /// Never empty.
    pub connections: Vec<String>,
    /// The Secret of each connection that has one.
    pub credentials: BTreeMap<String, String>,
    pub capture: Option<Capture>,
    pub purpose: Option<String>,
    pub max_batch_size: Option<usize>,
    /// Section, resource and quantity.
    pub resources: Vec<(&'static str, &'static str, String)>,
}

pub fn known_names() -> impl Iterator<Item = &'static str> {
    [
        INJECT_ANNOTATION,
        CONNECTION_ANNOTATION,
        CREDENTIALS_ANNOTATION,
        CAPTURE_ANNOTATION,
        PURPOSE_ANNOTATION,
        MAX_BATCH_SIZE_ANNOTATION,
    ]
    .into_iter()
    .chain(RESOURCES.map(|(name, ..)| name))
}

pub fn short_name(name: &str) -> &str {
    name.strip_prefix(PREFIX).unwrap_or(name)
}

/// Anything but a clear "false" counts, so that a mistake is refused instead of ignored.
pub fn asks_for_sidecar(metadata: &Metadata) -> bool {
    let values = [
        metadata.annotation(INJECT_ANNOTATION),
        metadata.label(INJECT_ANNOTATION),
    ];
    let is_false = |value: &Value| {
        value
            .as_str()
            .is_some_and(|it| it.eq_ignore_ascii_case("false"))
    };
    values.into_iter().flatten().any(|value| !is_false(value))
}

pub fn misspelt(metadata: &Metadata) -> Vec<String> {
    metadata
        .annotation_names()
        .filter(|name| name.starts_with(PREFIX) && *name != COPIED_ANNOTATION)
        .filter(|name| known_names().all(|known| known != *name))
        .map(|name| {
            let known: Vec<_> = known_names().map(short_name).collect();
            format!(
                "annotation {name} has no effect: the known ones are {}",
                known.join(", ")
            )
        })
        .collect()
}

pub fn check_not_a_label(metadata: &Metadata) -> Result<(), Refusal> {
    if asks_for_sidecar(metadata) && metadata.annotation(INJECT_ANNOTATION).is_none() {
        return Err(invalid(
            INJECT_ANNOTATION,
            "it is set as a label: make it an annotation",
        ));
    }
    Ok(())
}

impl PodAnnotations {
    pub fn read(metadata: &Metadata) -> Result<Self, Refusal> {
        check_not_a_label(metadata)?;
        let annotation = |name: &str| match metadata.annotation(name) {
            None => Ok(None),
            Some(Value::String(text)) => Ok(Some(text.trim())),
            _ => Err(invalid(name, "put its value in quotes")),
        };
        let inject = annotation(INJECT_ANNOTATION)?.map(|text| {
            let problem = |_| {
                invalid(
                    INJECT_ANNOTATION,
                    format!("write \"true\" or \"false\", not {text:?}"),
                )
            };
            text.to_ascii_lowercase().parse().map_err(problem)
        });
        let connections = connections(annotation(CONNECTION_ANNOTATION)?.unwrap_or_default())?;
        let credentials = annotation(CREDENTIALS_ANNOTATION)?.unwrap_or_default();
        let mut resources = Vec::new();
        for (name, section, resource) in RESOURCES {
            if let Some(text) = annotation(name)? {
                let problem = || {
                    invalid(
                        name,
                        format!("{text:?} is not a quantity such as 500m or 256Mi"),
                    )
                };
                quantity(text).ok_or_else(problem)?;
                resources.push((section, resource, text.to_owned()));
            }
        }
        let purpose = annotation(PURPOSE_ANNOTATION)?.filter(|it| !it.is_empty());
        if purpose.is_some_and(|it| !is_purpose(it)) {
            return Err(invalid(
                PURPOSE_ANNOTATION,
                "give one purpose, in lower case and with no spaces, as a grant lists it",
            ));
        }
        let batch_size = annotation(MAX_BATCH_SIZE_ANNOTATION)?.map(max_batch_size);
        let problem = |problem| invalid(MAX_BATCH_SIZE_ANNOTATION, problem);
        Ok(Self {
            max_batch_size: batch_size.transpose().map_err(problem)?,
            purpose: purpose.map(Into::into),
            inject: inject.transpose()?,
            credentials: secrets(credentials, &connections)?,
            connections,
            capture: annotation(CAPTURE_ANNOTATION)?.map(capture).transpose()?,
            resources,
        })
    }
}

pub fn capture(text: &str) -> Result<Capture, Refusal> {
    text.to_ascii_lowercase()
        .parse()
        .map_err(|problem: String| invalid(CAPTURE_ANNOTATION, problem))
}

/// The size of a Kubernetes quantity, closely enough to compare two.
pub fn quantity(text: &str) -> Option<f64> {
    let digits = text
        .find(|c: char| !c.is_ascii_digit() && c != '.')
        .unwrap_or(text.len());
    let (number, suffix) = text.split_at(digits);
    let power = |suffixes: [&str; 4]| (1..).zip(suffixes).find(|it| it.1 == suffix).map(|it| it.0);
    let scale = match suffix {
        "" => 1.0,
        "m" => 0.001,
        _ if suffix.ends_with('i') => 1024_f64.powi(power(["Ki", "Mi", "Gi", "Ti"])?),
        _ => 1000_f64.powi(power(["k", "M", "G", "T"])?),
    };
    Some(number.parse::<f64>().ok()? * scale)
}

fn connections(text: &str) -> Result<Vec<String>, Refusal> {
    let mut names = Vec::new();
    for entry in list(CONNECTION_ANNOTATION, text)? {
        let name = object_name(CONNECTION_ANNOTATION, entry)?;
        if !names.contains(&name) {
            names.push(name);
        }
    }
    if names.is_empty() {
        names.push(DEFAULT_CONNECTION.into());
    }
    Ok(names)
}

fn secrets(text: &str, connections: &[String]) -> Result<BTreeMap<String, String>, Refusal> {
    let refuse = |problem: String| Err(invalid(CREDENTIALS_ANNOTATION, problem));
    let mut secrets = BTreeMap::new();
    for entry in list(CREDENTIALS_ANNOTATION, text)? {
        let (connection, secret) = match (entry.split_once('='), connections) {
            (Some((connection, secret)), _) => (connection.trim(), secret.trim()),
            (None, [only]) => (only.as_str(), entry),
            (None, _) => return refuse("with several connections, write connection=secret".into()),
        };
        // Not quoted, in case a login was written here.
        if !connections.iter().any(|it| it == connection) {
            return refuse(format!(
                "before `=`, name one of: {}",
                connections.join(", ")
            ));
        }
        let secret = object_name(CREDENTIALS_ANNOTATION, secret)?;
        if secrets.insert(connection.to_owned(), secret).is_some() {
            return refuse(format!("give only one Secret for connection {connection}"));
        }
    }
    Ok(secrets)
}

fn list<'a>(annotation: &str, text: &'a str) -> Result<Vec<&'a str>, Refusal> {
    let entries: Vec<_> = text
        .split([',', '\n'])
        .map(str::trim)
        .filter(|it| !it.is_empty())
        .collect();
    if entries.len() > MAX_LIST_LENGTH {
        return Err(invalid(
            annotation,
            format!("list at most {MAX_LIST_LENGTH}"),
        ));
    }
    Ok(entries)
}

fn object_name(annotation: &str, name: &str) -> Result<String, Refusal> {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    if name.len() > 253
        || !name.starts_with(plain)
        || !name.chars().all(|c| plain(c) || "-.".contains(c))
    {
        let problem = "give names of lower-case letters, digits, `-` and `.`, separated by commas";
        return Err(invalid(annotation, problem));
    }
    Ok(name.into())
}

fn invalid(annotation: &str, problem: impl AsRef<str>) -> Refusal {
    Reason::InvalidAnnotation.because(format!("{annotation}: {}", problem.as_ref()))
}

#[cfg(test)]
mod tests {
    use serde_json::{Map, json};

    use super::*;

    fn metadata(json: Value) -> Metadata {
        Metadata::of(&json!({"metadata": json}))
    }

    fn read(pairs: &[(&str, &str)]) -> Result<PodAnnotations, Refusal> {
        let annotations: Map<_, _> = pairs
            .iter()
            .map(|(name, value)| (format!("{PREFIX}{name}"), json!(value)))
            .collect();
        PodAnnotations::read(&metadata(json!({"annotations": annotations})))
    }

    #[test]
    fn letter_case_spaces_and_stray_commas_change_nothing() {
        let clean = [
            ("inject", "true"),
            ("capture", "loopback"),
            ("connection", "a,b"),
            ("credentials", "b=login"),
        ];
        let typed = [
            ("inject", "True"),
            ("capture", " Loopback"),
            ("connection", "a, b,\na,"),
            ("credentials", "b = login\n"),
        ];
        assert_eq!(read(&typed).unwrap(), read(&clean).unwrap());
        assert_eq!(read(&clean).unwrap().credentials["b"], "login");
    }

    #[test]
    fn a_lone_secret_belongs_to_the_only_connection() {
        assert_eq!(
            read(&[("credentials", "login")]).unwrap().credentials["default"],
            "login"
        );
    }

    #[test]
    fn each_mistake_is_refused_with_its_cure() {
        let many = vec!["a"; 65].join(",");
        for (pairs, cure) in [
            (&[("inject", "enabled")][..], "write \"true\""),
            (&[("capture", "iptables")], "redirect, loopback"),
            (&[("connection", "kafka:9092")], "separated by commas"),
            (&[("connection", "$(HOME)")], "lower-case"),
            (&[("connection", &many)], "at most 64"),
            (
                &[("connection", "a,b"), ("credentials", "login")],
                "connection=secret",
            ),
            (&[("credentials", "other=login")], "name one of: default"),
            (&[("credentials", "one,two")], "only one Secret"),
            (&[("memory-limit", "1GB")], "256Mi"),
            (&[("max-batch-size", "64")], "such as 64Mi"),
        ] {
            let message = read(pairs).unwrap_err().message;
            assert!(message.contains(cure), "{message}");
        }
    }

    #[test]
    fn a_label_or_an_unquoted_value_is_refused_rather_than_ignored() {
        let label = json!({"labels": {INJECT_ANNOTATION: "true"}});
        assert!(
            PodAnnotations::read(&metadata(label))
                .unwrap_err()
                .message
                .contains("make it an annotation")
        );
        let unquoted = json!({"annotations": {INJECT_ANNOTATION: true}});
        assert!(
            PodAnnotations::read(&metadata(unquoted))
                .unwrap_err()
                .message
                .contains("quotes")
        );
    }

    #[test]
    fn a_misspelt_annotation_draws_a_warning() {
        let annotations =
            json!({"topicveil.dev/injcet": "true", INJECT_ANNOTATION: "true", "x": ""});
        let warnings = misspelt(&metadata(json!({"annotations": annotations})));
        assert!(matches!(&warnings[..], [only] if only.contains("injcet")));
    }
}
