//! Files that appear whole or not at all, on a disk or in a store.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use tempfile::NamedTempFile;

use crate::data_file::below;
use crate::error::at;
use crate::names::Namer;
use crate::stores::{self, Condition, OldContent, Upload};
use crate::tables::TablesAbove;
use crate::{DataFile, Draft, FileSetError};

/// The folders made for a file, innermost first. They go again unless it ends up in them.
struct NewFolders(Vec<PathBuf>);

impl NewFolders {
    fn above(file: &Path) -> io::Result<Self> {
        let file = std::path::absolute(file)?;
        let missing = file.ancestors().skip(1).take_while(|it| !it.exists());
        let folders = Self(missing.map(Path::to_owned).collect());
        folders.0.first().map_or(Ok(()), fs::create_dir_all)?;
        Ok(folders)
    }
}

impl Drop for NewFolders {
    fn drop(&mut self) {
        // One that holds anything stays.
        self.0.iter().for_each(|it| drop(fs::remove_dir(it)));
    }
}

/// A file that is not there until it is committed, and never takes the place of another.
pub struct NewFile {
    path: PathBuf,
    name: String,
    content: NewContent,
}

enum NewContent {
    Local(NamedTempFile, NewFolders),
    Stored(Box<Upload>),
}

impl NewFile {
    /// At a path or a URL. If that is taken, now or at the commit, the cause is `AlreadyExists`.
    pub fn create(path: &Path) -> Result<Self, FileSetError> {
        let name = Namer::default().of_file(path);
        if let Some(kind) = TablesAbove::default().find(path).map_err(at(&name))? {
            return Err(FileSetError::Table { name, kind });
        }
        let content = NewContent::at(path).map_err(at(&name))?;
        let path = path.into();
        Ok(Self {
            path,
            name,
            content,
        })
    }

    /// `relative` may not lead out of `root`, by `..` or a link, nor be hidden.
    pub fn create_below(root: &Path, relative: &Path) -> Result<Self, FileSetError> {
        let name = Namer::default().of_file(&root.join(relative));
        Self::create(&below(root, relative).map_err(at(&name))?)
    }

    pub fn commit(self) -> Result<(), FileSetError> {
        let commit = || match self.content {
            NewContent::Stored(upload) => upload.commit().map(drop),
            NewContent::Local(draft, _folders) => {
                draft.as_file().sync_all()?;
                let folder = draft.path().with_file_name("");
                draft.persist_noclobber(&self.path).map_err(|it| it.error)?;
                File::open(folder)?.sync_all()
            }
        };
        commit().map_err(at(&self.name))
    }

    fn out(&mut self) -> &mut dyn Write {
        match &mut self.content {
            NewContent::Local(draft, _) => draft.as_file_mut(),
            NewContent::Stored(upload) => upload,
        }
    }
}

impl NewContent {
    fn at(path: &Path) -> io::Result<Self> {
        let is_stored = stores::is_url(path);
        if DataFile::look_up(path)?.is_some() || (!is_stored && path.is_dir()) {
            return Err(io::Error::new(
                io::ErrorKind::AlreadyExists,
                "it exists already: choose another name",
            ));
        }
        if is_stored {
            return Ok(Self::Stored(Upload::new(path, Condition::Absent)?.into()));
        }
        let folders = NewFolders::above(path)?;
        let draft = tempfile::Builder::new()
            .prefix(".")
            .suffix(".topicveil")
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(std::path::absolute(path)?.with_file_name(""));
        // Its own text would quote the path.
        Ok(Self::Local(
            draft.map_err(|it| io::Error::from(it.kind()))?,
            folders,
        ))
    }
}

impl Write for NewFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out().flush()
    }
}

/// The next content of a path or a URL. Dropping it leaves what was there.
pub(crate) struct Replacement {
    path: PathBuf,
    modified: Option<SystemTime>,
    content: NextContent,
}

enum NextContent {
    Local(Box<Draft>, NewFolders),
    Stored(Box<Upload>),
}

impl Replacement {
    /// `condition` is for a store. On a disk, the file must be at the commit as it is now.
    pub fn of(path: &Path, condition: Condition, modified: Option<SystemTime>) -> io::Result<Self> {
        let content = if stores::is_url(path) {
            let mut upload = Upload::new(path, condition)?;
            modified.into_iter().for_each(|it| upload.set_modified(it));
            NextContent::Stored(upload.into())
        } else {
            let folders = NewFolders::above(path)?;
            NextContent::Local(Draft::of(path)?.into(), folders)
        };
        let path = path.into();
        Ok(Self {
            path,
            modified,
            content,
        })
    }

    pub fn out(&mut self) -> &mut dyn Write {
        match &mut self.content {
            NextContent::Local(draft, _) => &mut draft.file,
            NextContent::Stored(upload) => upload,
        }
    }

    /// The arguments are those of [`Draft::place`].
    pub fn commit(self, model: Option<&Metadata>, is_same_data: bool) -> io::Result<OldContent> {
        remove_checksum(&self.path)?;
        match self.content {
            NextContent::Stored(upload) => upload.commit(),
            NextContent::Local(draft, _folders) => {
                self.modified
                    .map_or(Ok(()), |it| draft.file.set_modified(it))?;
                draft.place(model, is_same_data).map(|()| OldContent::Gone)
            }
        }
    }
}

/// Hadoop refuses to read a file that does not match the `.NAME.crc` beside it.
pub(crate) fn remove_checksum(file: &Path) -> io::Result<()> {
    let checksum_of = |file: &Path| {
        let mut name = std::ffi::OsString::from(".");
        name.extend([file.file_name().unwrap_or_default(), ".crc".as_ref()]);
        file.with_file_name(name)
    };
    if stores::is_url(file) {
        let checksum = match stores::head(&checksum_of(file)) {
            // A role that may only write is told neither yes nor no.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => None,
            found => found?,
        };
        return checksum.map_or(Ok(()), |it| stores::delete(&it).map(drop));
    }
    let checksum = checksum_of(&file.canonicalize().unwrap_or_else(|_| file.into()));
    match checksum.exists() {
        true => fs::remove_file(checksum),
        false => Ok(()),
    }
}
