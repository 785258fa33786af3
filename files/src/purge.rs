//! Deletes aged files, chosen records or single fields, in place.

use std::fs::{self, Metadata};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use topicveil_rules::Direction;
use topicveil_runtime::TopicPolicy;

use crate::error::at;
use crate::{
    DataFile, Destination, Draft, FileSet, FileSetError, Format, Selection, Subjects, Summary,
    Task, draft_path,
};

/// Its parts narrow each other. With neither a selection nor an eraser, whole files are deleted.
pub struct Purge {
    pub older_than: Option<Duration>,
    pub selection: Arc<Selection>,
    /// See [`Task::Purge`].
    pub opener: TopicPolicy,
    pub eraser: Option<TopicPolicy>,
    /// Files that are no data even if they lie among it, such as the keyring.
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

impl Purge {
    /// Tells `report` of each file as soon as it is done, and returns whether all could be judged.
    pub fn run<E: From<FileSetError>>(
        &self,
        files: &FileSet,
        mut report: impl FnMut(&Path, Purged) -> Result<(), E>,
    ) -> Result<bool, E> {
        let (mut total, mut is_searched) = (Summary::default(), true);
        for file in &files.files {
            let (summary, purged) = self.purge(files, file)?;
            purged.map_or(Ok(()), |it| report(&file.path, it))?;
            let subjects = self.selection.subjects.as_ref();
            let lacks_field = subjects.is_some_and(|it| !it.take_has_met_field());
            // With a condition, the field is not looked for in records that it rules out.
            if lacks_field && summary.records > 0 && self.selection.condition.is_none() {
                let name = file.path.display();
                files.warn(format!("{name}: no record has a readable --subject-field"));
                is_searched = false;
            }
            total += summary;
        }
        self.warn_of_doubts(files, &total);
        Ok(is_searched && total.undecided + total.malformed == 0 && !files.is_incomplete)
    }

    fn purge(
        &self,
        files: &FileSet,
        file: &DataFile,
    ) -> Result<(Summary, Option<Purged>), FileSetError> {
        let path = &file.path;
        let before = path.metadata().map_err(at(path))?;
        if !before.is_file() {
            return Err(FileSetError::NotRegular(path.clone()));
        }
        let real = path.canonicalize().map_err(at(path))?;
        let is_real = |it: &PathBuf| it.canonicalize().is_ok_and(|it| it == real);
        let modified = before.modified().map_err(at(path))?;
        let is_young = |limit| modified.elapsed().unwrap_or_default() <= limit;
        if self.spared.iter().any(is_real) || self.older_than.is_some_and(is_young) {
            return Ok((Summary::default(), None));
        }
        let Selection {
            condition,
            subjects,
        } = &*self.selection;
        if condition.is_some() || subjects.is_some() || self.eraser.is_some() {
            return self.rewrite(files, file, &before);
        }
        if !self.is_dry_run {
            fs::remove_file(&real).map_err(at(path))?;
            let _ = fs::remove_file(draft_path(&real));
        }
        Ok((Summary::default(), Some(Purged::File)))
    }

    fn rewrite(
        &self,
        files: &FileSet,
        file: &DataFile,
        before: &Metadata,
    ) -> Result<(Summary, Option<Purged>), FileSetError> {
        let path = &file.path;
        let draft = (!self.is_dry_run).then(|| Draft::of(path));
        let (mut draft, mut nowhere) = (draft.transpose().map_err(at(path))?, io::sink());
        let out = draft
            .as_mut()
            .map_or(&mut nowhere as &mut dyn Write, |it| &mut it.file);
        let open = files.open(file)?;
        if open.format == Format::Text && self.eraser.is_some() {
            files.warn(format!(
                "{}: plain text has no fields: pass --format if it is not",
                path.display()
            ));
            let summary = Summary {
                malformed: 1,
                ..Summary::default()
            };
            return Ok((summary, None));
        }
        let task = Task::Purge {
            opener: self.opener.clone(),
            selection: self.selection.clone(),
            eraser: self.eraser.clone(),
        };
        let summary = open.run(&task, Destination::Same(out))?;
        if summary.changed + summary.left_out == 0 {
            return Ok((summary, None));
        }
        if let Some(draft) = draft {
            draft.place(Some(before), true).map_err(at(path))?;
        }
        let of = summary.records;
        let purged = match self.eraser {
            Some(_) => Purged::Fields {
                count: summary.changed,
                of,
            },
            None => Purged::Records {
                count: summary.left_out,
                of,
            },
        };
        Ok((summary, Some(purged)))
    }

    fn warn_of_doubts(&self, files: &FileSet, total: &Summary) {
        files.tell_unread(total);
        if total.undecided > 0 {
            files.warn(format!("{} records could not be judged, and are kept: a field is null, absent or of another type, is encrypted and needs --keyring, or names other subjects as well", total.undecided));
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
