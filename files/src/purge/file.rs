//! What a purge does to one file.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use topicveil_engine::Outcome;
use topicveil_rules::Direction;

use super::{Purged, Run, removal};
use crate::error::{Problem, at};
use crate::new_file::Replacement;
use crate::partitions::{self, FolderRow, Treated};
use crate::stores::Condition;
use crate::task::Choice;
use crate::{DataFile, FileError, FileSetError, Format, OpenFile, Summary, Watcher, sniff};

/// Room for some thousands of generations.
const USUAL_KEY_FILE_BYTES: u64 = 1 << 20;

/// What the names of a file's folders say by themselves.
#[derive(Default)]
struct Folders {
    /// Whether all in them is chosen, if the selection reads nothing else.
    are_chosen: Option<bool>,
    name_a_subject: bool,
    /// Where the file belongs once its fields are emptied, if that is elsewhere.
    new_path: Option<PathBuf>,
}

/// For a second pass, whose notices have been told.
struct Silent;

impl Watcher for Silent {
    fn tell(&self, _: &str) {}
    fn advance(&self, _: u64) {}
}

impl Run<'_> {
    /// An earlier deletion may have left one whose name is all that remains of a person.
    pub(super) fn empty_folder(&mut self, folder: &Path, name: &str) -> Result<bool, FileSetError> {
        if !self.purge.reads_records() {
            return Ok(false);
        }
        let folders = self
            .folders(&folder.join("file"))
            .map_err(|it| it.in_file(name))?;
        let is_due = folders.are_chosen == Some(true)
            && (self.purge.eraser.is_none() || folders.new_path.is_some());
        if is_due && !self.purge.is_dry_run {
            removal::prune(folder, None).map_err(at(name))?;
        }
        Ok(is_due)
    }

    pub(super) fn file(&mut self, listed: &DataFile) -> Result<Option<Purged>, FileSetError> {
        let name = &listed.name;
        let mut file = listed.clone();
        if file.object.is_none() {
            let now = file.path.metadata().map_err(at(name))?;
            if !now.is_file() {
                return Err(FileSetError::NotRegular(name.into()));
            }
            let now = DataFile::local(file.path.clone(), &now);
            (file.version, file.modified) = (now.version, now.modified);
        }
        if self.is_spared(&file).map_err(at(name))? {
            return Ok(None);
        }
        if self.purge.reads_records() {
            return self.records(&file);
        }
        // An archived object cannot be read, and each look at one is a request.
        let may_be_keys = file.object.is_none() || sniff::may_be_key_file(&file.path);
        match (may_be_keys || file.size < USUAL_KEY_FILE_BYTES).then(|| file.open()) {
            Some(Err(error @ FileError::Keys { .. })) => {
                self.files.warn(error);
                return Ok(None);
            }
            // What cannot be looked at could be a keyring. Damaged data goes like any other.
            Some(Err(FileError::Read { cause, .. }))
                if may_be_keys && cause.kind() != io::ErrorKind::InvalidData =>
            {
                return Err(at(name)(cause));
            }
            _ => {}
        }
        self.delete(&file).map(|()| Some(Purged::File))
    }

    fn is_spared(&self, file: &DataFile) -> io::Result<bool> {
        let real = file.path.canonicalize().ok();
        let is_it = |it: &PathBuf| real.is_some() && it.canonicalize().ok() == real;
        let is_young = |modified: std::time::SystemTime| {
            let age = modified.elapsed().unwrap_or_default();
            self.purge.older_than.is_some_and(|limit| age <= limit)
        };
        Ok(self.purge.spared.iter().any(is_it)
            || (is_young(file.modified) && is_young(file.data_modified()?)))
    }

    fn folders(&self, file: &Path) -> Result<Folders, Problem> {
        let Some(row) = FolderRow::of(file, &self.task.names()) else {
            return Ok(Folders::default());
        };
        let (selection, mut folders) = (&self.purge.selection, Folders::default());
        let (outcome, scratch) = (&mut Outcome::default(), &mut Outcome::default());
        let (choice, of_subjects) = partitions::drive(&self.purge.opener, |topic| {
            topic.apply_unframed(Direction::Fetch, row.record(), outcome)?;
            let seen = row.record().rewritten(outcome.value());
            let subjects = selection.subjects.as_ref();
            let of_subjects = subjects
                .map(|it| it.choose(seen, topic, scratch))
                .transpose()?;
            Ok((selection.choose(seen, topic, scratch)?, of_subjects))
        })?;
        let mut read = selection.condition.iter().flat_map(|it| it.paths());
        let is_enough = read.all(|path| path.first().is_some_and(|it| row.has_column(it)));
        folders.name_a_subject = of_subjects == Some(Choice::Chosen);
        folders.are_chosen = match choice {
            Choice::Chosen | Choice::Spared if is_enough => Some(choice == Choice::Chosen),
            _ => None,
        };
        if let Some(eraser) = &self.purge.eraser
            && let Treated::Values(values) = row.treat(eraser, Direction::Fetch, outcome)?
        {
            let path = partitions::join(&row.renamed(&values)?);
            folders.new_path = (path != file).then_some(path);
        }
        Ok(folders)
    }

    fn records(&mut self, file: &DataFile) -> Result<Option<Purged>, FileSetError> {
        let (name, purge) = (&file.name, self.purge);
        let subjects = purge.selection.subjects.as_ref();
        // An earlier file that failed may have left it set.
        if let Some(subjects) = subjects {
            subjects.take_has_met_field();
        }
        let folders = self.folders(&file.path).map_err(|it| it.in_file(name))?;
        // Most files have nothing to purge, and a store would be sent each of them for nothing.
        let is_one_pass = !purge.is_dry_run && file.object.is_none() && folders.new_path.is_none();
        let draft = is_one_pass.then(|| Replacement::of(&file.path, Condition::Any, None));
        let (mut draft, mut nowhere) = (draft.transpose().map_err(at(name))?, io::sink());
        let open = self.files.open(file)?;
        let summary = match (open.format, folders.are_chosen) {
            (Format::Text, _) if purge.eraser.is_some() => {
                self.warn(name, "plain text has no fields: pass --format if it is not");
                return Ok(None);
            }
            // Its lines have no columns, so its folders decide for all of them.
            (Format::Text, Some(_)) => Summary::default(),
            _ => {
                let out = draft
                    .as_mut()
                    .map_or(&mut nowhere as &mut dyn Write, |it| it.out());
                open.copy(&self.task, &[], out)
                    .map_err(|it| it.in_output(name))?
            }
        };
        if summary.undecided + summary.malformed > 0 {
            self.doubt(name);
        }
        // With a condition, the field is not looked for in records that it rules out.
        let is_by_subject = subjects.is_some() && purge.selection.condition.is_none();
        if is_by_subject
            && summary.records > 0
            && !subjects.is_some_and(|it| it.take_has_met_field() || it.is_among(&file.partitions))
        {
            self.warn(name, "no record has a readable --subject-field");
        }
        let is_all_chosen = match summary.records {
            0 => folders.are_chosen == Some(true),
            all => summary.chosen == all && !file.partitions.is_empty(),
        };
        if is_by_subject && folders.name_a_subject && !is_all_chosen {
            self.warn(
                name,
                "its folder names a subject, and stays for the records that are kept",
            );
        }
        let (of, count) = (summary.records, summary.changed + summary.left_out);
        let purged = match (&purge.eraser, &folders.new_path) {
            (None, _) if is_all_chosen => {
                drop(draft);
                self.delete(file)?;
                Some(if of == 0 {
                    Purged::File
                } else {
                    Purged::Records { count, of }
                })
            }
            (Some(_), Some(path)) if is_all_chosen => {
                self.relocate(file, path)?;
                Some(Purged::Fields { count: of, of })
            }
            (Some(_), Some(_)) if summary.chosen > 0 => {
                let refusal = "--field names the column of its folder, which cannot be emptied for only some of its records: choose all of them, or delete them with no --field";
                return Err(Problem::new(refusal).in_file(name).into());
            }
            _ if count + summary.stale_lists == 0 => None,
            (eraser, _) => {
                self.replace(file, draft)?;
                Some(match eraser {
                    Some(_) => Purged::Fields { count, of },
                    None => Purged::Records { count, of },
                })
            }
        };
        self.totals.summary += summary;
        Ok(purged)
    }

    fn delete(&mut self, file: &DataFile) -> Result<(), FileSetError> {
        if !self.purge.is_dry_run {
            self.note(removal::delete(file).map_err(at(&file.name))?);
            // A folder whose files have all aged is still written to, and named by the next run.
            let root = file.path.ancestors().nth(file.relative.iter().count());
            let folder = file.path.parent().unwrap_or(Path::new(""));
            removal::prune(folder, root.filter(|_| !self.purge.reads_records()))
                .map_err(at(&file.name))?;
        }
        Ok(())
    }

    fn replace(&mut self, file: &DataFile, draft: Option<Replacement>) -> Result<(), FileSetError> {
        let draft = match (draft, &file.object) {
            (Some(draft), _) => draft,
            (None, Some(object)) if !self.purge.is_dry_run => {
                self.write_again(file, &file.path, Condition::Unchanged(object.clone()))?
            }
            _ => return Ok(()),
        };
        self.commit(file, draft)
    }

    /// The copy is in place before the file goes, so a run that is killed loses nothing.
    fn relocate(&mut self, file: &DataFile, wanted: &Path) -> Result<(), FileSetError> {
        if self.purge.is_dry_run {
            return Ok(());
        }
        let number = self.numbers.entry(wanted.into()).or_default();
        let path = loop {
            *number += 1;
            let path = partitions::numbered(wanted, *number);
            if DataFile::look_up(&path).map_err(at(&file.name))?.is_none() {
                break path;
            }
        };
        let draft = self.write_again(file, &path, Condition::Absent)?;
        self.commit(file, draft)?;
        self.delete(file)
    }

    fn write_again(
        &self,
        file: &DataFile,
        path: &Path,
        condition: Condition,
    ) -> Result<Replacement, FileSetError> {
        let name = &file.name;
        let modified = file.data_modified().map_err(at(name))?;
        let mut draft = Replacement::of(path, condition, Some(modified)).map_err(at(name))?;
        let open = OpenFile {
            watcher: &Silent,
            ..self.files.open(file)?
        };
        open.copy(&self.task, &[], draft.out())
            .map_err(|it| it.in_output(name))?;
        Ok(draft)
    }

    fn commit(&mut self, file: &DataFile, draft: Replacement) -> Result<(), FileSetError> {
        let model = file
            .object
            .is_none()
            .then(|| file.path.metadata())
            .transpose();
        let old = model.and_then(|model| draft.commit(model.as_ref(), true));
        self.note(old.map_err(at(&file.name))?);
        Ok(())
    }
}
