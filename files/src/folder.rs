//! The data files at some paths, and what else lies there.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use crate::entries::{Entry, SpecialFolders, empty_partitions, entries, is_hidden, is_marker};
use crate::error::Problem;
use crate::names::Namer;
use crate::omission::omission;
use crate::tables::TablesAbove;
use crate::{DataFile, FileError, Omission, Omitted, TableKind, draft_path, stores};

/// A table that was met.
pub(crate) struct Table {
    /// Of its folder, or of what was named inside it.
    pub name: String,
    pub kind: TableKind,
    /// Only a single file of it was named.
    pub is_one_file: bool,
}

/// Folders are searched to any depth, in order. `any_name` also takes files whose format is not
/// known; otherwise they, like links, are told to `passed_over`.
pub fn find_files(
    paths: &[PathBuf],
    any_name: bool,
    passed_over: &mut dyn FnMut(&Path),
) -> Result<Vec<DataFile>, FileError> {
    let mut listing = Listing::new(any_name, Namer::default());
    paths.iter().try_for_each(|it| listing.add(it, it))?;
    let missed = listing.omitted.iter().filter(|it| it.is_missed());
    missed.for_each(|it| passed_over(&it.path));
    Ok(listing.files)
}

pub(crate) struct Listing {
    pub files: Vec<DataFile>,
    pub omitted: Vec<Omitted>,
    pub tables: Vec<Table>,
    /// Those in partitions, each with its name.
    pub empty_folders: Vec<(PathBuf, String)>,
    any_name: bool,
    namer: Namer,
    tables_above: TablesAbove,
}

impl Listing {
    pub fn new(any_name: bool, namer: Namer) -> Self {
        Self {
            files: Vec::new(),
            omitted: Vec::new(),
            tables: Vec::new(),
            empty_folders: Vec::new(),
            any_name,
            namer,
            tables_above: TablesAbove::default(),
        }
    }

    /// Adds what is at `path`, which is `root` or below it.
    pub fn add(&mut self, root: &Path, path: &Path) -> Result<(), FileError> {
        if path == Path::new("-") {
            let name = "-".into();
            self.files.push(DataFile {
                name,
                ..DataFile::bare(path.into())
            });
            return Ok(());
        }
        self.search(root, path)
            .map_err(|cause| Problem::Read(cause).in_file(&self.namer.of_folder(path)))
    }

    fn search(&mut self, root: &Path, path: &Path) -> io::Result<()> {
        let file = DataFile::look_up(path)?;
        let is_one_file = file.is_some();
        match file {
            Some(file) => self.add_file(root, file, true),
            None => self.add_folder(root, path)?,
        }
        if let Some(kind) = self.tables_above.find(path)? {
            let name = match is_one_file {
                true => self.namer.of_file(path),
                false => self.namer.of_folder(path),
            };
            self.tables.push(Table {
                name,
                kind,
                is_one_file,
            });
        }
        Ok(())
    }

    fn add_folder(&mut self, root: &Path, folder: &Path) -> io::Result<()> {
        let entries = entries(folder, true)?;
        if entries.is_empty() && stores::is_url(folder) {
            return Err(io::Error::new(
                io::ErrorKind::NotFound,
                "nothing is stored at or below it",
            ));
        }
        let (special, mut told) = (SpecialFolders::among(folder, &entries), HashSet::new());
        // What a killed run left of a file on a disk goes when that file is next written.
        let drafts: HashSet<_> = entries.iter().map(|it| draft_path(it.path())).collect();
        for entry in &entries {
            match (special.around(entry), entry) {
                (Some((_, Omission::Hidden)), _) if entry.holds_nothing() => {}
                (Some((path, reason)), _) if told.insert(path) => self.omit_folder(path, reason),
                (Some(_), _) => {}
                (None, Entry::Link(path)) => self.omit(path, Omission::Link),
                (None, Entry::Folder(_)) => {}
                (None, Entry::File(file)) => match file.path.file_name().unwrap_or_default() {
                    name if is_marker(name) => {}
                    _ if file.object.is_none() && drafts.contains(&file.path) => {}
                    name if !is_hidden(name) => self.add_file(root, (**file).clone(), false),
                    _ if entry.holds_nothing() => {}
                    _ => self.omit(&file.path, Omission::Hidden),
                },
            }
        }
        for path in empty_partitions(folder, &entries, &special) {
            let name = self.namer.of_folder(path);
            self.empty_folders.push((path.into(), name));
        }
        Ok(())
    }

    fn add_file(&mut self, root: &Path, mut file: DataFile, is_named: bool) {
        file.name = self.namer.of_file(&file.path);
        if let Some(relative) = file
            .path
            .strip_prefix(root)
            .ok()
            .filter(|_| file.path != root)
        {
            file.relative = relative.into();
        }
        match omission(&file, is_named || self.any_name) {
            Some(reason) => self.omit(&file.path, reason),
            None => self.files.push(file),
        }
    }

    fn omit(&mut self, path: &Path, reason: Omission) {
        let (name, path) = (self.namer.of_file(path), path.into());
        self.omitted.push(Omitted { path, name, reason });
    }

    fn omit_folder(&mut self, path: &Path, reason: Omission) {
        if let Omission::TableLog(kind) = reason {
            let name = self.namer.of_folder(path.parent().unwrap_or(path));
            self.tables.push(Table {
                name,
                kind,
                is_one_file: false,
            });
        }
        let (name, path) = (self.namer.of_folder(path), path.into());
        self.omitted.push(Omitted { path, name, reason });
    }
}
