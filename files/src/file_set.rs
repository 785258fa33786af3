//! The files of one command.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::data_file::below;
use crate::error::Problem;
use crate::folder::{Listing, Table};
use crate::names::Namer;
use crate::{
    DataFile, Dialect, FileError, FileSetError, Format, Input, Omission, Omitted, OpenFile,
    PrivateColumns, Summary, Watcher,
};

/// What the user has said of every file. The rest is worked out for each.
#[derive(Clone, Copy, Default)]
pub struct ReadOptions {
    pub format: Option<Format>,
    pub dialect: Dialect,
}

pub struct FileSet {
    pub files: Vec<DataFile>,
    /// Some file in a folder, other than a hidden one or a key file, is not among them.
    pub is_incomplete: bool,
    /// Those files.
    pub passed_over: Vec<PathBuf>,
    /// All that is not among them, and why.
    pub omitted: Vec<Omitted>,
    pub(crate) tables: Vec<Table>,
    pub(crate) empty_folders: Vec<(PathBuf, String)>,
    failures: Mutex<Vec<Failure>>,
    options: ReadOptions,
    watcher: Box<dyn Watcher + Send + Sync>,
}

/// A file that was not read or written to its end.
#[derive(Clone, serde::Serialize)]
pub struct Failure {
    pub name: String,
    pub error: String,
}

impl FileSet {
    /// The files at `paths`, and in the folders among them. Their names show no partition's value.
    pub fn find(
        paths: &[PathBuf],
        options: ReadOptions,
        watcher: impl Watcher + Send + Sync + 'static,
    ) -> Result<Self, FileError> {
        Self::find_hiding(PrivateColumns::default(), paths, options, watcher)
    }

    /// [`Self::find`], where names show the values of the other columns.
    pub fn find_hiding(
        private: PrivateColumns,
        paths: &[PathBuf],
        options: ReadOptions,
        watcher: impl Watcher + Send + Sync + 'static,
    ) -> Result<Self, FileError> {
        let mut listing = Listing::new(options.format.is_some(), Namer::new(private));
        paths.iter().try_for_each(|it| listing.add(it, it))?;
        let is_named = |it: &&Omitted| it.reason == Omission::Keys && paths.contains(&it.path);
        match listing.omitted.iter().find(is_named) {
            Some(keys) if listing.files.is_empty() => Err(FileError::Keys {
                file: keys.name.clone(),
            }),
            _ => Ok(Self::new(listing, options, watcher)),
        }
    }

    /// The part of `root` that is at or below `relative`, which may not lead out of it.
    pub fn find_below(
        root: &Path,
        relative: &Path,
        options: ReadOptions,
        watcher: impl Watcher + Send + Sync + 'static,
    ) -> Result<Self, FileError> {
        let name = || Namer::default().of_folder(&root.join(relative));
        let path = below(root, relative).map_err(|it| Problem::Read(it).in_file(&name()))?;
        let mut listing = Listing::new(options.format.is_some(), Namer::default());
        listing.add(root, &path)?;
        Ok(Self::new(listing, options, watcher))
    }

    fn new(
        listing: Listing,
        options: ReadOptions,
        watcher: impl Watcher + Send + Sync + 'static,
    ) -> Self {
        watcher.expect(listing.files.iter().map(|it| it.size).sum());
        let missed = listing.omitted.iter().filter(|it| it.is_missed());
        let passed_over: Vec<_> = missed.map(|it| it.path.clone()).collect();
        let set = Self {
            files: listing.files,
            is_incomplete: !passed_over.is_empty(),
            passed_over,
            omitted: listing.omitted,
            tables: listing.tables,
            empty_folders: listing.empty_folders,
            failures: Mutex::default(),
            options,
            watcher: Box::new(watcher),
        };
        for Omitted { name, reason, .. } in &set.omitted {
            set.warn(format!("{name} is passed over: {reason}"));
        }
        set
    }

    /// What may hold records and is not read, hidden files included.
    pub fn skipped(&self) -> impl Iterator<Item = &Omitted> {
        self.omitted.iter().filter(|it| it.reason != Omission::Keys)
    }

    /// For a reader of records: a table's files together are not the table. One file may be named.
    pub fn refuse_tables(&self) -> Result<(), FileSetError> {
        self.refuse(|it| it.kind.keeps_history() && !it.is_one_file)
    }

    pub(crate) fn refuse(&self, is_refused: impl Fn(&Table) -> bool) -> Result<(), FileSetError> {
        match self.tables.iter().find(|it| is_refused(it)) {
            Some(Table { name, kind, .. }) => Err(FileSetError::Table {
                name: name.clone(),
                kind: *kind,
            }),
            None => Ok(()),
        }
    }

    /// For a command that reads what is stored, a line about each table that this is not.
    pub fn table_warnings(&self) -> impl Iterator<Item = String> {
        let tables = self.tables.iter().filter(|it| it.kind.keeps_history());
        tables.map(|Table { name, kind, .. }| format!("{name} belongs to {kind}: its files are read as they are stored, with the rows that the table has deleted or replaced"))
    }

    pub fn open(&self, file: &DataFile) -> Result<OpenFile<'_>, FileError> {
        let mut input = file.open()?;
        self.watcher.begin(input.name());
        let ReadOptions { format, dialect } = self.options;
        Ok(OpenFile {
            format: format.unwrap_or_else(|| Format::of(&mut input)),
            input,
            dialect,
            watcher: &*self.watcher,
        })
    }

    /// Each partition that has no file, as a file with no records: its name still holds values.
    pub fn open_empty_partitions(&self) -> impl Iterator<Item = OpenFile<'_>> {
        self.empty_folders.iter().map(|(folder, name)| OpenFile {
            input: Input {
                path: folder.join("file"),
                ..Input::new(name, std::io::empty())
            },
            format: Format::JsonLines,
            dialect: Dialect::default(),
            watcher: &*self.watcher,
        })
    }

    /// Runs `work` on each file, and carries on past one that fails. That is then the result.
    pub fn each(
        &self,
        mut work: impl FnMut(&DataFile) -> Result<(), FileSetError>,
    ) -> Result<(), FileSetError> {
        for file in &self.files {
            work(file).or_else(|error| self.carry_on(&file.name, error))?;
        }
        self.ending()
    }

    /// Notes a failure, and gives it back if there is no point in going on.
    pub(crate) fn carry_on(&self, name: &str, error: FileSetError) -> Result<(), FileSetError> {
        let failure = Failure {
            name: name.into(),
            error: error.to_string(),
        };
        if let Ok(mut failures) = self.failures.lock() {
            failures.push(failure);
        }
        match error {
            FileSetError::File(FileError::Write(_)) | FileSetError::CannotJoin => Err(error),
            _ if self.files.len() < 2 => Err(error),
            _ => {
                self.watcher.tell(&format!("error: {error}"));
                Ok(())
            }
        }
    }

    pub(crate) fn ending(&self) -> Result<(), FileSetError> {
        match self.failures().len() {
            0 => Ok(()),
            count => Err(FileSetError::Failed {
                count,
                of: self.files.len(),
            }),
        }
    }

    pub fn failures(&self) -> Vec<Failure> {
        self.failures
            .lock()
            .map(|it| it.clone())
            .unwrap_or_default()
    }

    pub fn warn(&self, warning: impl Display) {
        self.watcher.tell(&format!("warning: {warning}"));
    }

    pub(crate) fn tell(&self, line: &str) {
        self.watcher.tell(line);
    }

    /// Tells the totals of all files, and returns whether the user has anything to look into.
    pub fn conclude(&self, total: &Summary) -> bool {
        if !total.is_clean() {
            self.watcher.tell(&total.to_string());
        }
        self.tell_unread(total);
        !total.is_clean() || self.is_incomplete
    }

    pub(crate) fn tell_unread(&self, Summary { unread, .. }: &Summary) {
        if !unread.is_empty() {
            let records = unread.total();
            self.watcher.tell(&format!(
                "unread: {records} passed with some part not inspected ({unread})"
            ));
        }
    }
}
