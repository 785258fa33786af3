//! What files are called in messages. A path can hold a person's value, as in `email=ann%40example.com/`.

use std::collections::HashMap;
use std::path::Path;

use topicveil_detect::Detectors;
use topicveil_engine::{Unframed, envelope_generation};
use topicveil_rules::Detector;
use topicveil_runtime::TopicPolicy;

use crate::{partitions, stores};

/// The partition columns whose values are kept out of messages, besides what a detector finds.
#[derive(Clone, Default)]
pub struct PrivateColumns {
    /// With none, all columns are private.
    rules: Option<TopicPolicy>,
    names: Vec<String>,
}

impl PrivateColumns {
    /// Those that these rules read or cover, and those in `names`.
    pub fn of(rules: &TopicPolicy, names: Vec<String>) -> Self {
        Self {
            rules: Some(rules.clone()),
            names,
        }
    }

    fn includes(&self, column: &str) -> bool {
        let Some(topic) = &self.rules else {
            return true;
        };
        let (record, mut is_covered) = (serde_json::json!({column: "x"}).to_string(), false);
        let record = Unframed::json(record.as_bytes());
        let surveyed = topic.survey_unframed(record, &mut |leaf| is_covered |= leaf.protected);
        let own = self.names.iter().map(String::as_str);
        let mut names = topic.rules().names().into_iter().chain(own);
        is_covered
            || surveyed.is_err()
            || topic.rules().fetch_reads(column)
            || names.any(|it| it.eq_ignore_ascii_case(column) || it == "*")
    }
}

/// Puts `#1`, `#2` and so on for the private values in each folder, in the order in which it meets them.
#[derive(Default)]
pub(crate) struct Namer {
    private: PrivateColumns,
    /// Each partition folder's path, and what its last part is called.
    known: HashMap<Vec<u8>, String>,
    counts: HashMap<Vec<u8>, u64>,
}

impl Namer {
    pub fn new(private: PrivateColumns) -> Self {
        Self {
            private,
            ..Self::default()
        }
    }

    pub fn of_file(&mut self, path: &Path) -> String {
        self.name(path, 1)
    }

    pub fn of_folder(&mut self, path: &Path) -> String {
        self.name(path, 0)
    }

    fn name(&mut self, path: &Path, files: usize) -> String {
        let url = stores::is_url(path).then(|| stores::name(path));
        let segments = partitions::segments(url.as_ref().map_or(path, Path::new));
        let names = (0..segments.len()).map(|at| {
            let partition = partitions::parse(segments[at]).filter(|_| at + files < segments.len());
            match partition {
                Some((column, Some(value))) => self.partition(&segments[..=at], &column, &value),
                _ => String::from_utf8_lossy(segments[at]).into(),
            }
        });
        names
            .collect::<Vec<_>>()
            .join("/")
            .replace(char::is_control, "?")
    }

    fn partition(&mut self, segments: &[&[u8]], column: &str, value: &str) -> String {
        let (above, own) = segments.split_at(segments.len() - 1);
        let name = self.known.entry(segments.join(&b'/')).or_insert_with(|| {
            let count = self.counts.entry(above.join(&b'/')).or_default();
            *count += 1;
            let is_detected = || {
                let mut spans = Vec::new();
                Detectors::new(Detector::ALL).find(value.as_bytes(), Some(column), &mut spans);
                !spans.is_empty()
            };
            let is_private = envelope_generation(value.as_bytes()).is_none()
                && (self.private.includes(column) || is_detected());
            match is_private {
                true => format!("{column}=#{count}"),
                false => String::from_utf8_lossy(&own.concat()).into(),
            }
        });
        name.clone()
    }
}
