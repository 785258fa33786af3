//! One file on a disk or in a store.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use crate::error::Problem;
use crate::names::Namer;
use crate::stores::{self, Object};
use crate::{FileError, Input, partitions};

#[derive(Clone)]
pub struct DataFile {
    /// A path or a URL.
    pub path: PathBuf,
    /// Below the folder that was named, or the file's own name.
    pub relative: PathBuf,
    /// For messages: the path, without the private values of its partitions.
    pub name: String,
    pub size: u64,
    pub modified: SystemTime,
    /// It changes whenever the content may have.
    pub version: String,
    /// The columns and values of the `column=value` folders in its path.
    pub partitions: Vec<(String, Option<String>)>,
    /// What a store listed. None on a disk.
    pub object: Option<Object>,
}

/// A rewrite keeps the time of modification, but not the time of the inode's change.
pub(crate) fn version_of(it: &Metadata) -> String {
    let (inode, size) = (it.ino(), it.len());
    let times = [it.mtime(), it.mtime_nsec(), it.ctime(), it.ctime_nsec()];
    format!(
        "{inode:x}-{size:x}-{}",
        times.map(|it| format!("{it:x}")).join(".")
    )
}

/// `root` joined with `relative`, which may neither lead out of it, by `..` or a link, nor be hidden.
pub(crate) fn below(root: &Path, relative: &Path) -> io::Result<PathBuf> {
    let mut path = root.to_owned();
    for component in relative.components() {
        path.push(component);
        let is_plain = matches!(component, Component::Normal(name) if !name.as_encoded_bytes().starts_with(b"."));
        if !is_plain || (!stores::is_url(root) && path.is_symlink()) {
            return Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                "the path must be relative, with no `..`, hidden name or link in it",
            ));
        }
    }
    Ok(path)
}

impl DataFile {
    /// The file that a search of `root` would give as `relative`, with no search.
    pub fn at(root: &Path, relative: &Path) -> Result<Self, FileError> {
        let find = || {
            let path = below(root, relative)?;
            let mut found = Self::look_up(&path)?;
            if found.is_none() && root.file_name() == Some(relative.as_os_str()) {
                found = Self::look_up(root)?;
            }
            let is_regular = |it: &Self| it.object.is_some() || it.path.is_file();
            let found = found.filter(is_regular).ok_or(io::ErrorKind::NotFound)?;
            Ok(Self {
                relative: relative.into(),
                name: Namer::default().of_file(&found.path),
                ..found
            })
        };
        let name = || Namer::default().of_file(&root.join(relative));
        find().map_err(|cause| Problem::Read(cause).in_file(&name()))
    }

    /// None if nothing is there, or a folder. Its `name` is left to the caller.
    pub(crate) fn look_up(path: &Path) -> io::Result<Option<Self>> {
        use io::ErrorKind::{NotADirectory, NotFound};
        if stores::is_url(path) {
            return Ok(stores::head(path)?.map(Self::stored));
        }
        match path.metadata() {
            Ok(metadata) => Ok((!metadata.is_dir()).then(|| Self::local(path.into(), &metadata))),
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(crate) fn bare(path: PathBuf) -> Self {
        Self {
            relative: path.file_name().unwrap_or_default().into(),
            name: String::new(),
            size: 0,
            modified: SystemTime::now(),
            version: String::new(),
            partitions: partitions::columns_of(&path),
            object: None,
            path,
        }
    }

    pub(crate) fn local(path: PathBuf, metadata: &Metadata) -> Self {
        let bare = Self::bare(path);
        Self {
            size: metadata.len(),
            modified: metadata.modified().unwrap_or(bare.modified),
            version: version_of(metadata),
            ..bare
        }
    }

    pub(crate) fn stored(object: Object) -> Self {
        let bare = Self::bare(object.url.clone());
        Self {
            size: object.size,
            modified: object.modified,
            version: object.version.clone(),
            object: Some(object),
            ..bare
        }
    }

    pub(crate) fn is_stdin(&self) -> bool {
        self.path == Path::new("-")
    }

    /// When its data was written. In a store that may be before the object was, by a purge.
    pub(crate) fn data_modified(&self) -> io::Result<SystemTime> {
        (self.object.as_ref()).map_or(Ok(self.modified), stores::data_modified)
    }

    /// Undoes its compression, and refuses a key file and a kind that cannot be read.
    pub fn open(&self) -> Result<Input, FileError> {
        self.open_checked(None)
    }

    /// Gives [`FileError::Changed`] unless it still has this `version`.
    pub fn open_version(&self, version: &str) -> Result<Input, FileError> {
        self.open_checked(Some(version))
    }

    fn open_checked(&self, version: Option<&str>) -> Result<Input, FileError> {
        let is_other = |now: &str| version.is_some_and(|it| it != now);
        let open = || match &self.object {
            Some(_) if is_other(&self.version) => Ok(None),
            Some(object) => Input::of_object(&self.name, object).map(Some),
            None if self.is_stdin() => Ok(Some(Input::new("stdin", io::stdin()))),
            None => {
                let file = File::open(&self.path)?;
                let is_same = !is_other(&version_of(&file.metadata()?));
                is_same
                    .then(|| Input::of_file(&self.name, file))
                    .transpose()
            }
        };
        let opened = open().map_err(|cause| Problem::Read(cause).in_file(&self.name));
        let opened = opened.and_then(|it| it.map(Input::recognise).transpose());
        let is_gone = |cause: &io::Error| {
            matches!(
                cause.kind(),
                io::ErrorKind::NotFound | io::ErrorKind::StaleNetworkFileHandle
            )
        };
        let input = match opened {
            Err(FileError::Read { cause, .. }) if version.is_some() && is_gone(&cause) => None,
            opened => opened?,
        };
        let input = input.ok_or_else(|| FileError::Changed {
            file: self.name.clone(),
        })?;
        Ok(Input {
            path: self.path.clone(),
            partitions: self.partitions.clone(),
            ..input
        })
    }
}
