//! The data files at some paths.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use crate::error::Problem;
use crate::{FileError, Format};

pub struct DataFile {
    pub path: PathBuf,
    /// Below the folder that was named, or the file's own name.
    pub relative: PathBuf,
    pub size: u64,
}

/// Folders are searched to any depth, in order. `any_name` also takes files whose extension is not
/// known; otherwise they, like links, are told to `passed_over`.
pub fn find_files(
    paths: &[PathBuf],
    any_name: bool,
    passed_over: &mut dyn FnMut(&Path),
) -> Result<Vec<DataFile>, FileError> {
    let mut found = Vec::new();
    for root in paths {
        let mut search = || -> io::Result<()> {
            if root == "-" || !root.is_dir() {
                let size = if root == "-" {
                    0
                } else {
                    root.metadata()?.len()
                };
                found.push(DataFile {
                    path: root.clone(),
                    relative: root.file_name().unwrap_or_default().into(),
                    size,
                });
                return Ok(());
            }
            let mut pending = entries(root)?;
            while let Some(path) = pending.pop() {
                let metadata = path.symlink_metadata()?;
                if metadata.is_dir() {
                    pending.extend(entries(&path)?);
                } else if metadata.is_file() && (any_name || Format::of_path(&path).is_some()) {
                    let relative = path.strip_prefix(root).unwrap_or(&path).into();
                    found.push(DataFile {
                        path,
                        relative,
                        size: metadata.len(),
                    });
                } else {
                    passed_over(&path);
                }
            }
            Ok(())
        };
        search().map_err(|cause| Problem::Read(cause).in_file(&root.display().to_string()))?;
    }
    Ok(found)
}

/// Last first, without hidden files and the markers that Spark and Hadoop leave.
fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name();
        paths.extend(
            (!name.as_encoded_bytes().starts_with(b".") && name != "_SUCCESS")
                .then(|| folder.join(name)),
        );
    }
    paths.sort_unstable_by(|one, other| other.cmp(one));
    Ok(paths)
}
