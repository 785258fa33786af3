//! The files of one command.

use std::fmt::Display;
use std::path::PathBuf;

use crate::{DataFile, Dialect, FileError, Format, Input, OpenFile, Summary, Watcher, find_files};

/// What the user has said of every file. The rest is worked out for each.
#[derive(Clone, Copy, Default)]
pub struct ReadOptions {
    pub format: Option<Format>,
    pub dialect: Dialect,
}

pub struct FileSet {
    pub files: Vec<DataFile>,
    /// Some file in a folder is not among them.
    pub is_incomplete: bool,
    /// Those files.
    pub passed_over: Vec<PathBuf>,
    options: ReadOptions,
    watcher: Box<dyn Watcher + Send + Sync>,
}

impl FileSet {
    /// The files at `paths`, and in the folders among them.
    pub fn find(
        paths: &[PathBuf],
        options: ReadOptions,
        watcher: impl Watcher + Send + Sync + 'static,
    ) -> Result<Self, FileError> {
        let mut others = Vec::new();
        let files = find_files(paths, options.format.is_some(), &mut |path| {
            others.push(path.to_owned())
        })?;
        watcher.expect(files.iter().map(|it| it.size).sum());
        let set = Self {
            files,
            is_incomplete: !others.is_empty(),
            passed_over: others,
            options,
            watcher: Box::new(watcher),
        };
        for path in &set.passed_over {
            set.warn(format!("{} is passed over: it is a link, or its extension is not known; name it, or pass --format", path.display()));
        }
        Ok(set)
    }

    pub fn open(&self, file: &DataFile) -> Result<OpenFile<'_>, FileError> {
        let mut input = Input::open(&file.path)?;
        self.watcher.begin(input.name());
        let ReadOptions { format, dialect } = self.options;
        Ok(OpenFile {
            format: format.unwrap_or_else(|| Format::of(&mut input)),
            input,
            dialect,
            watcher: &*self.watcher,
        })
    }

    pub fn warn(&self, warning: impl Display) {
        self.watcher.tell(&format!("warning: {warning}"));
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
