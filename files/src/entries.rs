//! All that is below a folder, on a disk or in a store.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::tables::is_iceberg_version;
use crate::{DataFile, Input, Omission, TableKind, partitions, stores};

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

    /// It is empty, or is the `._NAME` in which macOS keeps a file's attributes.
    pub fn holds_nothing(&self) -> bool {
        match self {
            Self::File(file) => {
                let name = file.path.file_name().unwrap_or_default().as_encoded_bytes();
                let is_apple_double = |it: Input| it.start.starts_with(&[0, 5, 0x16, 7]);
                file.size == 0
                    || (name.starts_with(b"._") && file.open().is_ok_and(is_apple_double))
            }
            Self::Folder(path) => {
                stores::is_url(path) || fs::read_dir(path).is_ok_and(|mut it| it.next().is_none())
            }
            Self::Link(_) => false,
        }
    }
}

pub(crate) fn is_hidden(name: &OsStr) -> bool {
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

/// Hadoop on S3 marks the folder `NAME` with an empty file beside it, whose name ends in this.
pub(crate) const FOLDER_MARKER: &str = "_$folder$";

/// The checksums and markers of Hadoop, Spark, Git and the Finder, which hold no record.
pub(crate) fn is_marker(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    [
        "_SUCCESS",
        "_common_metadata",
        ".DS_Store",
        ".gitkeep",
        ".gitignore",
        ".gitattributes",
        ".keep",
    ]
    .contains(&&*name)
        || ["_started_", "_committed_", "_committed_vacuum"]
            .contains(&name.trim_end_matches(|it: char| it.is_ascii_digit()))
        || name.ends_with(FOLDER_MARKER)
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
pub(crate) fn empty_partitions<'a>(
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
