//! Where each file's copy goes below a folder. Rules apply to the names of partitions too.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use topicveil_engine::{Finding, GenerationId, Outcome, envelope_generation};
use topicveil_rules::Action;

use crate::entries::{Entry, SpecialFolders, entries};
use crate::error::{Problem, at};
use crate::names::Namer;
use crate::partitions::{self, FolderRow, Treated};
use crate::tables::TablesAbove;
use crate::{DataFile, FileSet, FileSetError, Omission, Task, stores};

pub(crate) struct Mirror<'a> {
    folder: &'a Path,
    pub name: String,
    task: &'a Task,
    /// The columns that have encrypted folders there from before this run.
    encrypted_before: HashSet<String>,
    /// By source folder, so that one folder does not become many.
    envelopes: HashMap<(Vec<u8>, GenerationId), String>,
    /// The last number given to each name.
    numbers: HashMap<PathBuf, u64>,
    taken: HashSet<PathBuf>,
    there_before: HashSet<PathBuf>,
}

pub(crate) struct Placement {
    /// Or why no record may be written.
    pub path: Result<PathBuf, String>,
    /// The columns whose folders are copied as they are.
    pub kept_columns: Vec<String>,
    pub findings: Vec<Arc<Finding>>,
}

impl<'a> Mirror<'a> {
    pub fn new(files: &FileSet, task: &'a Task, folder: &'a Path) -> Result<Self, FileSetError> {
        let name = Namer::default().of_folder(folder);
        let mut names = HashSet::new();
        let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.into());
        let sources: HashMap<_, _> = files.files.iter().map(|it| (real(&it.path), it)).collect();
        for file in &files.files {
            if file.is_stdin() {
                return Err(FileSetError::Unnamed);
            }
            if !names.insert(&file.relative) {
                return Err(FileSetError::SameName(relative_name(file)));
            }
            let copy = folder.join(&file.relative);
            let replaced = sources.get(&real(&copy));
            if replaced.is_some_and(|it| real(&it.path) == real(&file.path))
                || (file.object.as_ref()).is_some_and(|it| stores::is_at(it, &copy))
            {
                return Err(FileSetError::OwnSource(file.name.clone().into()));
            }
            if let Some(other) = replaced {
                return Err(at(&other.name)(io::Error::other(format!(
                    "it is one of the sources, and the copy of {} would replace it: give --to a folder outside them",
                    file.name
                ))));
            }
        }
        let present = contents(folder, &name)?;
        let columns = present
            .iter()
            .flat_map(|it| partitions::columns_of(it.path()));
        let encrypted = columns.filter(|(_, value)| generation_of(value).is_some());
        Ok(Self {
            folder,
            name,
            task,
            encrypted_before: encrypted.map(|it| it.0).collect(),
            there_before: present.iter().map(|it| it.path().into()).collect(),
            envelopes: HashMap::new(),
            numbers: HashMap::new(),
            taken: names.into_iter().map(|it| folder.join(it)).collect(),
        })
    }

    pub fn place(&mut self, file: &DataFile) -> Result<Placement, Problem> {
        let mut placement = Placement {
            path: Ok(self.folder.join(&file.relative)),
            kept_columns: Vec::new(),
            findings: Vec::new(),
        };
        let Some(row) = FolderRow::of(&file.path, &self.task.names()) else {
            return Ok(placement);
        };
        let (topic, direction) = (self.task.topic(), self.task.direction());
        let mut outcome = Outcome::default();
        let source = partitions::segments(&file.path);
        let first_copied = source.len() - partitions::segments(&file.relative).len();
        let is_copied = |index: usize| index >= first_copied;
        let (mut values, again) = match (
            row.treat(topic, direction, &mut outcome)?,
            row.treat(topic, direction, &mut outcome)?,
        ) {
            (Treated::Values(values), Treated::Values(again)) => (values, again),
            _ if !row.partitions.iter().any(|it| is_copied(it.0)) => return Ok(placement),
            (Treated::Blocked(reason), _) | (_, Treated::Blocked(reason)) => {
                placement.path = Err(reason);
                return Ok(placement);
            }
        };
        placement.findings = outcome.findings().into();
        let typed = partitions::columns_of(&self.folder.join("file"));
        for (((index, old), new), again) in row.partitions.iter().zip(&mut values).zip(again) {
            let column = &old.0;
            if !is_copied(*index) {
                if old.1 != *new && typed.contains(old) {
                    return Err(Problem::new(format!(
                        "--to has its value of `{column}` in a folder's name, and a rule changes that value: name the folders above `{column}=`"
                    )));
                }
                new.clone_from(&old.1);
            } else if old.1 == *new {
                let is_in_clear = new.is_some() && generation_of(new).is_none();
                placement
                    .kept_columns
                    .extend(is_in_clear.then(|| column.clone()));
            } else if *new != again
                && let Some(generation) = generation_of(new)
            {
                if self.encrypted_before.contains(column) {
                    return Err(Problem::new(format!(
                        "{} has folders for `{column}` from an earlier run, and the key gives them new names each time, so records could be there twice: write to an empty folder, or use a deterministic key",
                        self.name
                    )));
                }
                let known = self
                    .envelopes
                    .entry((source[..=*index].join(&b'/'), generation));
                *new = Some(known.or_insert(again.unwrap_or_default()).clone());
            }
        }
        let relative = partitions::join(&row.renamed(&values)?[first_copied..]);
        if relative != file.relative {
            let path = self.free_name(self.folder.join(relative));
            let is_merged = placement
                .findings
                .iter()
                .any(|it| it.action == Action::Mask)
                || values.iter().any(|it| it.as_deref() == Some(""));
            if is_merged && self.there_before.contains(&path) {
                return Err(Problem::new(format!(
                    "a mask gives its folder the name of others, and the file that is there in {} may be the copy of another: write to an empty folder",
                    self.name
                )));
            }
            placement.path = Ok(path);
        }
        Ok(placement)
    }

    /// A mask gives many folders one name, and their files are often named alike.
    fn free_name(&mut self, wanted: PathBuf) -> PathBuf {
        let number = self.numbers.entry(wanted.clone()).or_default();
        loop {
            *number += 1;
            let path = partitions::numbered(&wanted, *number);
            if self.taken.insert(path.clone()) {
                return path;
            }
        }
    }
}

fn generation_of(value: &Option<String>) -> Option<GenerationId> {
    envelope_generation(value.as_ref()?.as_bytes())
}

fn relative_name(file: &DataFile) -> PathBuf {
    let segments: Vec<_> = file.name.split('/').collect();
    let count = file.relative.components().count();
    segments[segments.len().saturating_sub(count)..]
        .join("/")
        .into()
}

/// What is in the destination already. It may neither be in a table nor hold one.
fn contents(folder: &Path, name: &str) -> Result<Vec<Entry>, FileSetError> {
    if let Some(kind) = TablesAbove::default().find(folder).map_err(at(name))? {
        let name = name.into();
        return Err(FileSetError::Table { name, kind });
    }
    let present = match entries(folder, false) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        // A role may be allowed to write and not to list.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied && stores::is_url(folder) => {
            Vec::new()
        }
        present => present.map_err(at(name))?,
    };
    let special = SpecialFolders::among(folder, &present);
    for entry in &present {
        if let Some((log, Omission::TableLog(kind))) = special.around(entry) {
            let name = Namer::default().of_folder(log.parent().unwrap_or(log));
            return Err(FileSetError::Table { name, kind });
        }
    }
    Ok(present)
}
