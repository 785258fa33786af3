//! Parses the reports of pods, and keeps one copy of those that are equal.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use aws_lc_rs::digest::{SHA256, digest};
use topicveil_api::{MonitorReport, Report, Unread};

use super::unread;

const MAX_WARNINGS: usize = 16;
const MAX_DISCOVERIES: usize = 500;
const MAX_TEXT: usize = 500;

/// By the digest of their text.
type ByDigest = HashMap<Vec<u8>, Weak<Report>>;

#[derive(Default)]
pub(super) struct SharedReports(Mutex<ByDigest>);

impl SharedReports {
    fn lock(&self) -> MutexGuard<'_, ByDigest> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The shared copy of a report, and the counts that are its sender's alone.
    pub fn parse(&self, text: &[u8]) -> serde_json::Result<(Arc<Report>, Vec<Unread>)> {
        let digest_of = |text: &[u8]| digest(&SHA256, text).as_ref().to_vec();
        let shared = |digest: &[u8]| self.lock().get(digest).and_then(Weak::upgrade);
        let mut digest = digest_of(text);
        if let Some(report) = shared(&digest) {
            return Ok((report, Vec::new()));
        }
        let mut report = Report::from_wire(text)?;
        let counts = std::mem::take(&mut report.unread);
        if !counts.is_empty() {
            digest = digest_of(&serde_json::to_vec(&report)?);
        }
        let report = shared(&digest).unwrap_or_else(|| Arc::new(bounded(report)));
        self.lock().insert(digest, Arc::downgrade(&report));
        Ok((report, unread::bounded(counts)))
    }

    pub fn remove_unused(&self) {
        self.lock().retain(|_, report| report.strong_count() > 0);
    }
}

/// A report's text ends up in a ConfigMap and on an administrator's terminal.
fn bounded(mut report: Report) -> Report {
    report.warnings.truncate(MAX_WARNINGS);
    // What is cut from the discoveries must not pass for gone.
    let is_cut = report.discoveries.len() > MAX_DISCOVERIES;
    (report.partly_sampled).take_if(|it| is_cut || it.len() > Report::MAX_PARTLY_SAMPLED);
    report.discoveries.truncate(MAX_DISCOVERIES);
    report
        .findings
        .iter_mut()
        .for_each(MonitorReport::keep_worst);
    let topics = report.findings.iter_mut().flat_map(|it| &mut it.topics);
    let topics = topics.map(|it| &mut it.name);
    let warnings = report
        .warnings
        .iter_mut()
        .flat_map(|it| [&mut it.reason, &mut it.message]);
    let discoveries = report.discoveries.iter_mut().flat_map(|it| {
        [&mut it.topic, &mut it.field]
            .into_iter()
            .chain(&mut it.record)
    });
    for text in warnings
        .chain(discoveries)
        .chain(topics)
        .chain([&mut report.version])
    {
        *text = text
            .chars()
            .take(MAX_TEXT)
            .map(|c| if c.is_control() { ' ' } else { c })
            .collect();
    }
    report
}

#[cfg(test)]
mod tests {
    use topicveil_api::Warning;

    use super::*;

    #[test]
    fn a_warning_cannot_drive_a_terminal() {
        let warning = Warning {
            reason: "A\x1b[2J".into(),
            message: "x".repeat(9999),
        };
        let report = bounded(Report {
            warnings: vec![warning; 99],
            ..Default::default()
        });
        let first = &report.warnings[0];
        assert_eq!(
            (report.warnings.len(), first.message.len()),
            (MAX_WARNINGS, MAX_TEXT)
        );
        assert_eq!(first.reason, "A [2J");
    }
}
