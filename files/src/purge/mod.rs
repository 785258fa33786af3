//! Deletes aged files, chosen records or single fields, in place.

mod file;
mod removal;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use topicveil_rules::Direction;
use topicveil_runtime::TopicPolicy;

use crate::stores::OldContent;
use crate::{FileSet, FileSetError, Omission, Selection, Subjects, Summary, Task};

/// Its parts narrow each other. With neither a selection nor an eraser, whole files are deleted.
pub struct Purge {
    pub older_than: Option<Duration>,
    pub selection: Arc<Selection>,
    /// See [`Task::Purge`].
    pub opener: TopicPolicy,
    pub eraser: Option<TopicPolicy>,
    /// Files that are no data even if they lie among it, such as the list of subjects.
    pub spared: Vec<PathBuf>,
    pub is_dry_run: bool,
}

/// What was done to one file, or in a dry run would be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purged {
    File,
    Records {
        count: u64,
        of: u64,
    },
    /// Fields were emptied in this many records.
    Fields {
        count: u64,
        of: u64,
    },
}

/// What a purge has come to so far.
#[derive(Default)]
pub struct PurgeTotals {
    pub summary: Summary,
    /// The names of the files that may still hold something that was to go.
    pub in_doubt: Vec<String>,
    /// A store says that it still has what was deleted.
    pub is_old_content_kept: bool,
    told: BTreeSet<String>,
}

/// One run over one set of files.
struct Run<'a> {
    purge: &'a Purge,
    files: &'a FileSet,
    task: Task,
    totals: &'a mut PurgeTotals,
    /// The last number given to each name that files are moved to.
    numbers: HashMap<PathBuf, u64>,
}

impl Purge {
    /// Tells `report` of each file as soon as it is done, and returns whether all could be judged.
    pub fn run<E: From<FileSetError>>(
        &self,
        files: &FileSet,
        mut report: impl FnMut(&Path, Purged) -> Result<(), E>,
    ) -> Result<bool, E> {
        let totals = &mut PurgeTotals::default();
        self.run_counting(files, totals, |path, _, purged| report(path, purged))
    }

    /// [`Self::run`], where `report` also gets the name to print, and `totals` outlive an error.
    pub fn run_counting<E: From<FileSetError>>(
        &self,
        files: &FileSet,
        totals: &mut PurgeTotals,
        mut report: impl FnMut(&Path, &str, Purged) -> Result<(), E>,
    ) -> Result<bool, E> {
        files.refuse(|_| true)?;
        let task = Task::Purge {
            opener: self.opener.clone(),
            selection: self.selection.clone(),
            eraser: self.eraser.clone(),
        };
        let mut run = Run {
            purge: self,
            files,
            task,
            totals,
            numbers: HashMap::new(),
        };
        for (folder, name) in &files.empty_folders {
            match run.empty_folder(folder, name) {
                Ok(true) => report(folder, name, Purged::File)?,
                Ok(false) => {}
                Err(error) => files.carry_on(name, error)?,
            }
        }
        for file in &files.files {
            match run.file(file) {
                Ok(purged) => purged.map_or(Ok(()), |it| report(&file.path, &file.name, it))?,
                Err(error) => files.carry_on(&file.name, error)?,
            }
        }
        self.warn_of_doubts(files, &totals.summary);
        files.ending()?;
        let has_hidden = files.omitted.iter().any(|it| it.reason == Omission::Hidden);
        let is_missed = files.is_incomplete || (has_hidden && self.reads_records());
        Ok(totals.in_doubt.is_empty() && !totals.is_old_content_kept && !is_missed)
    }

    fn reads_records(&self) -> bool {
        let Selection {
            condition,
            subjects,
        } = &*self.selection;
        condition.is_some() || subjects.is_some() || self.eraser.is_some()
    }

    fn warn_of_doubts(&self, files: &FileSet, total: &Summary) {
        files.tell_unread(total);
        if total.undecided > 0 {
            files.warn(format!("{} records could not be judged, and are kept: a field is null, absent or of another type, is encrypted and needs --keyring, or names other subjects as well", total.undecided));
        }
        if total.without_subject > 0 {
            files.warn(format!(
                "{} records have no --subject-field, and are kept",
                total.without_subject
            ));
        }
        if let Some((unmet @ 1.., all)) = self.selection.subjects.as_ref().map(Subjects::unmet) {
            files.warn(format!(
                "{unmet} of {all} subjects are in no record; letter case matters"
            ));
        }
        if let Some(eraser) = self.eraser.as_ref().filter(|_| total.records > 0) {
            for rule in eraser.rules().unseen(Direction::Fetch) {
                files.warn(format!("no chosen record has the path of {rule}"));
            }
        }
    }
}

impl Run<'_> {
    fn note(&mut self, old: OldContent) {
        let (OldContent::MayBeKept(warning) | OldContent::Kept(warning)) = old else {
            return;
        };
        self.totals.is_old_content_kept |= matches!(old, OldContent::Kept(_));
        if self.totals.told.insert(warning.into()) {
            self.files.warn(warning);
        }
    }

    fn doubt(&mut self, name: &str) {
        if self.totals.in_doubt.last().is_none_or(|it| it != name) {
            self.totals.in_doubt.push(name.into());
        }
    }

    fn warn(&mut self, name: &str, doubt: &str) {
        self.files.warn(format!("{name}: {doubt}"));
        self.doubt(name);
    }
}
