//! Applies edits to the manifests of a running process.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use topicveil_crds::{Labels, ManifestError, Manifests, Resource};

use super::{Direct, load_rules};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

type Contents = Result<(Vec<(String, Resource)>, [BTreeMap<String, Labels>; 2]), ManifestError>;

impl Direct {
    /// Applies edits to the files from now on. An invalid edit leaves the last rules in force.
    pub fn follow_files(self: &Arc<Self>, paths: &[PathBuf]) {
        // A pipe can be read only once.
        if paths.is_empty() || !paths.iter().all(|path| path.is_file() || path.is_dir()) {
            return;
        }
        let (direct, paths) = (self.clone(), paths.to_vec());
        std::thread::spawn(move || {
            let mut edits = Edits::new(contents(&paths));
            loop {
                std::thread::sleep(POLL_INTERVAL);
                if edits.is_due(contents(&paths))
                    && let Err(error) = direct.reload_files(&paths)
                {
                    tracing::warn!("the last valid rules stay in force: {error}");
                }
            }
        });
    }

    fn reload_files(&self, paths: &[PathBuf]) -> Result<(), Box<dyn Error>> {
        Ok(self.reload(&load_rules(paths)?)?)
    }
}

fn contents(paths: &[PathBuf]) -> Contents {
    let all = Manifests::load(paths)?;
    let resources = all.documents.into_iter();
    let resources = resources.map(|it| (it.full_name(), it.resource));
    Ok((resources.collect(), [all.namespaces, all.service_accounts]))
}

/// Decides from successive readings when to reload.
struct Edits<T> {
    previous: T,
    /// Unknown at first, so that an edit made since the caller loaded the files is not missed.
    applied: Option<T>,
}

impl<T: Clone + PartialEq> Edits<T> {
    fn new(first: T) -> Self {
        Self {
            previous: first,
            applied: None,
        }
    }

    /// Two readings must agree: half of a file that is being written can be valid, and have fewer rules.
    fn is_due(&mut self, current: T) -> bool {
        let is_due = current == self.previous && self.applied.as_ref() != Some(&current);
        if is_due {
            self.applied = Some(current.clone());
        }
        self.previous = current;
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_is_applied_once_and_only_after_two_readings_agree() {
        let mut edits = Edits::new("old");
        let readings = ["old", "old", "half", "new", "new", "new"];
        let due = readings.map(|it| edits.is_due(it));
        assert_eq!(due, [true, false, false, false, true, false]);
    }
}
