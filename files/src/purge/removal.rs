//! Deletes a file, and the partition folders that it leaves empty, since their names are data too.

use std::path::Path;
use std::{fs, io};

use crate::data_file::version_of;
use crate::entries::{FOLDER_MARKER, is_marker};
use crate::new_file::remove_checksum;
use crate::stores::{self, OldContent};
use crate::{DataFile, draft_path, partitions};

/// Unless it has changed since it was looked up.
pub(super) fn delete(file: &DataFile) -> io::Result<OldContent> {
    Ok(match &file.object {
        Some(object) => {
            let old = stores::delete(object)?;
            remove_checksum(&file.path).map(|()| old)?
        }
        None => {
            let real = file.path.canonicalize()?;
            if version_of(&real.metadata()?) != file.version {
                return Err(io::Error::other(
                    "it changed meanwhile, and is left as it is: run this again",
                ));
            }
            remove_checksum(&real)?;
            fs::remove_file(&real)?;
            let _ = fs::remove_file(draft_path(&real));
            OldContent::Gone
        }
    })
}

/// Removes `folder` and those above it while they are empty, up to the outermost partition. With a
/// `root`, it stops there, and at a folder that is no partition itself.
pub(super) fn prune(folder: &Path, root: Option<&Path>) -> io::Result<()> {
    let is_due = |folder: &&Path| match root {
        Some(root) => {
            *folder != root
                && (folder.file_name())
                    .is_some_and(|it| partitions::parse(it.as_encoded_bytes()).is_some())
        }
        None => partitions::is_in_one(folder),
    };
    for folder in folder.ancestors().take_while(is_due) {
        let is_removed = match stores::is_url(folder) {
            true => remove_stored(folder)?,
            false => remove_local(folder)?,
        };
        if !is_removed {
            break;
        }
        let mut marker = folder.as_os_str().to_owned();
        marker.push(FOLDER_MARKER);
        // Its name may be too long for the disk, or outside the prefix that a role is held to.
        if let Ok(Some(marker @ DataFile { size: 0, .. })) = DataFile::look_up(marker.as_ref()) {
            delete(&marker)?;
        }
    }
    Ok(())
}

fn remove_local(folder: &Path) -> io::Result<bool> {
    let mut markers = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if !is_marker(&entry.file_name()) || !entry.file_type()?.is_file() {
            return Ok(false);
        }
        markers.push(entry.path());
    }
    markers.iter().try_for_each(fs::remove_file)?;
    match fs::remove_dir(folder) {
        // A writer has come meanwhile, or it is a link or a mount, and so not ours to remove.
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::DirectoryNotEmpty
                    | io::ErrorKind::NotADirectory
                    | io::ErrorKind::ResourceBusy
            ) =>
        {
            Ok(false)
        }
        removed => removed.map(|()| true),
    }
}

fn remove_stored(folder: &Path) -> io::Result<bool> {
    let Some(left) = stores::list_if_all(folder, is_marker)? else {
        return Ok(false);
    };
    left.iter()
        .try_for_each(|it| stores::delete(it).map(drop))?;
    stores::remove_empty_folder(folder).map(|()| true)
}
