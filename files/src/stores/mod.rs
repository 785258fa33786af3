//! Files in S3, Google Cloud Storage, Azure Blob Storage and HDFS.
//!
//! A URL is held in a `Path`, and all that follows its bucket is the key, as typed: nothing is
//! percent-decoded. `join`, `parent` and `strip_prefix` keep it whole; `components` does not.
//!
//! Every call blocks, on a runtime of this module's own, so any thread may make it. Errors name the
//! cause and the cure but never the key, which may be personal: the caller adds the [`name`].
//! These kinds have a meaning:
//!
//! | Kind | Means |
//! |---|---|
//! | `StaleNetworkFileHandle` | The object is no longer the version that was listed. |
//! | `AlreadyExists` | [`Condition::Absent`] did not hold. |
//! | `PermissionDenied` | The store refused these credentials. |

#[cfg(not(feature = "stores"))]
mod disabled;
#[cfg(feature = "stores")]
mod remote;

use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

#[cfg(not(feature = "stores"))]
pub(crate) use disabled::*;
#[cfg(feature = "stores")]
pub(crate) use remote::*;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    pub url: PathBuf,
    pub size: u64,
    /// When the store last wrote it. Its records may be older.
    pub modified: SystemTime,
    /// Differs whenever the content does.
    pub version: String,
}

/// What lies below a folder, to any depth and in order. Each URL starts as the folder's does.
#[derive(Default)]
pub(crate) struct Contents {
    pub objects: Vec<Object>,
    /// Directories, and markers of folders, with nothing in them.
    pub empty_folders: Vec<PathBuf>,
}

/// What must be at a URL for an [`Upload`] to take its place.
#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "stores"), allow(dead_code))]
pub(crate) enum Condition {
    Any,
    Absent,
    /// The new object also gets this one's age, metadata, encryption key and, in HDFS, permissions.
    Unchanged(Object),
}

/// What became of the bytes that were replaced or deleted. The text is for the user, with the cure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "stores"), allow(dead_code))]
pub(crate) enum OldContent {
    Gone,
    /// The store does not say.
    MayBeKept(&'static str),
    Kept(&'static str),
}

/// The scheme, and what follows `://`.
fn split(url: &str) -> Option<(&str, &str)> {
    let (scheme, rest) = url.split_once("://")?;
    let is_scheme = scheme.starts_with(|it: char| it.is_ascii_alphabetic())
        && scheme
            .chars()
            .all(|it| it.is_ascii_alphanumeric() || "+-.".contains(it));
    is_scheme.then_some((scheme, rest))
}

/// Any scheme counts, so that an unknown one is refused and not taken for a local folder.
pub(crate) fn is_url(path: &Path) -> bool {
    split(&path.to_string_lossy()).is_some()
}

/// A path or URL for a message, less a password or a signature that was typed into it.
pub(crate) fn name(path: &Path) -> String {
    let text = path.to_string_lossy();
    let Some((scheme, mut rest)) = split(&text) else {
        return text.into_owned();
    };
    if let Some((_, after)) = split_password(rest) {
        rest = after;
    }
    match rest.split_once('?') {
        Some((before, query)) if is_signed(query) => format!("{scheme}://{before}"),
        _ => format!("{scheme}://{rest}"),
    }
}

/// Of `KEY:SECRET@bucket/key`, where the secret may hold a slash. A port is no secret.
fn split_password(rest: &str) -> Option<(&str, &str)> {
    let authority = rest.split('/').next()?;
    let (_, after) = authority.rsplit_once(':')?;
    after.parse::<u16>().err().and(rest.split_once('@'))
}

fn is_signed(query: &str) -> bool {
    let query = query.to_ascii_lowercase();
    query.contains("sig=") || query.contains("signature=")
}

/// Every object below a folder, hidden ones too. A folder that does not exist is empty.
pub(crate) fn list(url: &Path) -> io::Result<Vec<Object>> {
    Ok(contents(url)?.objects)
}
