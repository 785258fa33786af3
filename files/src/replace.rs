//! Writes a file so that, whenever the process dies, its name holds the old content or the new.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

/// Always the same for one file, so that what a killed run leaves is cleared by the next.
pub fn draft_path(path: &Path) -> PathBuf {
    let mut name = std::ffi::OsString::from(".");
    name.extend([path.file_name().unwrap_or_default(), ".topicveil".as_ref()]);
    path.with_file_name(name)
}

/// The next content of a file. Dropping it leaves the file as it was.
pub struct Draft {
    pub file: File,
    target: PathBuf,
    before: Option<Metadata>,
    is_placed: bool,
}

impl Draft {
    pub fn of(path: &Path) -> io::Result<Self> {
        // A link must keep pointing at the data, not be replaced by it.
        let target = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let draft = draft_path(&target);
        if let Ok(left) = File::open(&draft) {
            left.try_lock()
                .map_err(|_| io::Error::other("another process is writing it"))?;
            fs::remove_file(&draft)?;
        }
        let file = OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&draft)?;
        file.lock()?;
        Ok(Self {
            file,
            before: target.metadata().ok(),
            target,
            is_placed: false,
        })
    }

    /// Gives it the permissions of `model` and, with `is_same_data`, its owner and age too.
    pub fn place(mut self, model: Option<&Metadata>, is_same_data: bool) -> io::Result<()> {
        if let Some(model) = model {
            if is_same_data {
                // Only root may give a file away, and the data matters more than its owner.
                let _ = fchown(&self.file, Some(model.uid()), Some(model.gid()));
                self.file.set_modified(model.modified()?)?;
            }
            self.file.set_permissions(model.permissions())?;
        }
        self.file.sync_all()?;
        let version = |it: &Metadata| (it.ino(), it.len(), it.modified().ok());
        let is_ours = draft_path(&self.target).metadata()?.ino() == self.file.metadata()?.ino();
        if !is_ours
            || self.before.as_ref().map(version)
                != self.target.metadata().ok().as_ref().map(version)
        {
            return Err(io::Error::other(
                "it changed meanwhile, and is left as it is: run this again",
            ));
        }
        fs::rename(draft_path(&self.target), &self.target)?;
        self.is_placed = true;
        File::open(self.target.parent().unwrap_or(Path::new("/")))?.sync_all()
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if !self.is_placed {
            let _ = fs::remove_file(draft_path(&self.target));
        }
    }
}
