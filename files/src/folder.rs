//! The data files at some paths, and what else lies there.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use crate::compression::plain_name;
use crate::error::Problem;
use crate::names::Namer;
use crate::tables::{TablesAbove, is_iceberg_version};
use crate::{DataFile, FileError, Format, TableKind, draft_path, partitions, sniff, stores};

/// Why a file or folder is not read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Omission {
    Link,
    UnknownKind,
    /// What it is, and what to do about that.
    Unsupported(&'static str),
    Hidden,
    TableLog(TableKind),
    /// It is no data, so nothing is missed without it.
    Keys,
}

impl fmt::Display for Omission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Link => f.write_str("it is a link or a device: name it"),
            Self::UnknownKind => f.write_str("its format is not known: name it, or pass --format"),
            Self::Unsupported(kind) => write!(f, "it is {kind}"),
            Self::Hidden => f.write_str("it is hidden: name it"),
            Self::TableLog(kind) if kind.keeps_history() => write!(f, "it is the log of {kind}, and may hold the least and greatest value of each column in each file"),
            Self::TableLog(kind) => write!(f, "it is the log of {kind}"),
            Self::Keys => f.write_str("it holds keys or belongs to a keyring, and is never read as data: keep it apart from the data"),
        }
    }
}

pub struct Omitted {
    pub path: PathBuf,
    /// As in [`DataFile::name`].
    pub name: String,
    pub reason: Omission,
}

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

impl Omitted {
    /// Whether it makes a command's exit status 1.
    pub(crate) fn is_missed(&self) -> bool {
        !matches!(self.reason, Omission::Keys | Omission::Hidden)
    }
}

/// What a folder holds, to any depth.
pub(crate) enum Entry {
    File(Box<DataFile>),
    Link(PathBuf),
    /// One that is empty, or hidden and so not entered.
    Folder(PathBuf),
}

impl Entry {
    pub fn path(&self) -> &Path {
        match self {
            Self::File(file) => &file.path,
            Self::Link(path) | Self::Folder(path) => path,
        }
    }
}

fn is_hidden(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".")
}

/// In order. A folder below `root` that cannot be read is an error if `is_needed`.
pub(crate) fn entries(root: &Path, is_needed: bool) -> io::Result<Vec<Entry>> {
    if stores::is_url(root) {
        let found = stores::contents(root)?;
        let files = found
            .objects
            .into_iter()
            .map(|it| Entry::File(DataFile::stored(it).into()));
        return Ok(files
            .chain(found.empty_folders.into_iter().map(Entry::Folder))
            .collect());
    }
    let last_first = |folder: &Path| {
        let paths = fs::read_dir(folder)?.map(|it| Ok(it?.path()));
        let mut paths = paths.collect::<io::Result<Vec<_>>>()?;
        paths.sort_unstable_by(|one, other| other.cmp(one));
        io::Result::Ok(paths)
    };
    let (mut found, mut pending) = (Vec::new(), last_first(root)?);
    while let Some(path) = pending.pop() {
        let metadata = match path.symlink_metadata() {
            // Another writer's draft comes and goes.
            Err(error) if error.kind() == io::ErrorKind::NotFound || !is_needed => continue,
            metadata => metadata?,
        };
        if metadata.is_file() {
            found.push(Entry::File(DataFile::local(path, &metadata).into()));
        } else if !metadata.is_dir() {
            found.push(Entry::Link(path));
        } else {
            let inside = match path.file_name().is_some_and(is_hidden) {
                true => Vec::new(),
                false if is_needed => last_first(&path)?,
                false => last_first(&path).unwrap_or_default(),
            };
            found.extend(inside.is_empty().then_some(Entry::Folder(path)));
            pending.extend(inside);
        }
    }
    Ok(found)
}

/// The checksums and markers of Hadoop, Spark, Git and the Finder, which hold no record.
pub(crate) fn is_marker(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    [
        "_SUCCESS",
        "_common_metadata",
        ".DS_Store",
        ".gitkeep",
        ".gitignore",
        ".keep",
    ]
    .contains(&&*name)
        || ["_started_", "_committed_"]
            .iter()
            .any(|it| name.starts_with(it))
        || name.ends_with("_$folder$")
        || (name.starts_with('.') && name.ends_with(".crc"))
}

/// Knows the folders below a root that are left out whole.
pub(crate) struct SpecialFolders<'a> {
    root: &'a Path,
    files: HashSet<&'a Path>,
    iceberg_logs: HashSet<&'a Path>,
}

impl<'a> SpecialFolders<'a> {
    pub fn among(root: &'a Path, entries: &'a [Entry]) -> Self {
        let paths = || entries.iter().map(Entry::path);
        let versions = paths().filter(|it| is_iceberg_version(it));
        Self {
            root,
            files: paths().collect(),
            iceberg_logs: versions.filter_map(Path::parent).collect(),
        }
    }

    /// The outermost one that an entry is, or is in.
    pub fn around<'e>(&self, entry: &'e Entry) -> Option<(&'e Path, Omission)> {
        let folders = entry.path().ancestors();
        let folders = folders.skip(usize::from(matches!(entry, Entry::File(_))));
        let special = folders
            .take_while(|it| *it != self.root)
            .filter_map(|folder| {
                let name = folder.file_name()?;
                let reason = match TableKind::of_log(name) {
                    Some(kind) => Omission::TableLog(kind),
                    _ if self.iceberg_logs.contains(folder) => {
                        Omission::TableLog(TableKind::Iceberg)
                    }
                    _ if is_hidden(name) => Omission::Hidden,
                    _ if self.is_keyring_credentials(folder) => Omission::Keys,
                    _ => return None,
                };
                Some((folder, reason))
            });
        special.last()
    }

    /// `KEYRING.postgres`
    fn is_keyring_credentials(&self, folder: &Path) -> bool {
        folder.extension() == Some("postgres".as_ref())
            && self.files.contains(&*folder.with_extension(""))
    }
}

/// The innermost folders that are in a partition and hold nothing but markers.
fn empty_partitions<'a>(
    root: &'a Path,
    entries: &'a [Entry],
    special: &SpecialFolders,
) -> BTreeSet<&'a Path> {
    let (mut empty, mut parents) = (BTreeSet::from([root]), HashSet::new());
    for entry in entries {
        let innermost = match entry {
            _ if special.around(entry).is_some() => None,
            Entry::Folder(path) => Some(&**path),
            Entry::File(file) if file.path.file_name().is_some_and(is_marker) => file.path.parent(),
            _ => None,
        };
        empty.extend(innermost);
        parents.extend(innermost.unwrap_or(entry.path()).ancestors().skip(1));
    }
    empty.retain(|it| !parents.contains(it) && partitions::is_in_one(it));
    empty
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
        // What a killed run left of a file that is here goes when that file is next written.
        let drafts: HashSet<_> = entries.iter().map(|it| draft_path(it.path())).collect();
        for entry in &entries {
            match (special.around(entry), entry) {
                (Some((path, reason)), _) if told.insert(path) => self.omit_folder(path, reason),
                (Some(_), _) => {}
                (None, Entry::Link(path)) => self.omit(path, Omission::Link),
                (None, Entry::Folder(_)) => {}
                (None, Entry::File(file)) => match file.path.file_name().unwrap_or_default() {
                    name if is_marker(name) || drafts.contains(&file.path) => {}
                    name if !is_hidden(name) => self.add_file(root, (**file).clone(), false),
                    _ if file.size == 0 => {}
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

/// A file that is wanted and cannot be read is kept, so that it fails in its turn.
fn omission(file: &DataFile, is_wanted: bool) -> Option<Omission> {
    if sniff::has_key_file_name(&file.path) {
        return Some(Omission::Keys);
    }
    if file.path.ends_with("_metadata") {
        return Some(Omission::Unsupported(
            "a summary of Parquet files, with the least and greatest value of each column: delete it",
        ));
    }
    let by_name = Format::of_path(&file.path);
    // A pipe can be read only once, and in a store each look is a request. Opening checks again.
    let is_looked_at = match file.object {
        Some(_) => matches!(by_name, None | Some(Format::Json)),
        None => file.path.is_file(),
    };
    let has_extension = plain_name(&file.path).extension().is_some();
    match is_looked_at.then(|| file.open()) {
        Some(Err(FileError::Keys { .. })) => Some(Omission::Keys),
        _ if is_wanted || by_name.is_some() => None,
        Some(Err(FileError::Unsupported { kind, .. })) => Some(Omission::Unsupported(kind)),
        Some(Err(_)) if !has_extension => None,
        Some(Ok(input)) if !has_extension && Format::of_start(&input.start).is_some() => None,
        _ => Some(
            sniff::unsupported_kind_by_name(&file.path)
                .map_or(Omission::UnknownKind, Omission::Unsupported),
        ),
    }
}
