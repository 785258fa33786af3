//! Without the feature `stores`, every URL is refused.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use super::{Condition, Contents, Object, OldContent};
use crate::seekable::Seekable;

fn refuse<T>() -> io::Result<T> {
    Err(io::Error::new(
        io::ErrorKind::Unsupported,
        "this build reads no object stores: build it with the feature `stores`",
    ))
}

pub(crate) fn head(_: &Path) -> io::Result<Option<Object>> {
    refuse()
}

pub(crate) fn list_if_all(_: &Path, _: fn(&OsStr) -> bool) -> io::Result<Option<Vec<Object>>> {
    refuse()
}

pub(crate) fn is_at(_: &Object, _: &Path) -> bool {
    false
}

pub(crate) fn contents(_: &Path) -> io::Result<Contents> {
    refuse()
}

pub(crate) fn has_any(_: &Path) -> io::Result<bool> {
    refuse()
}

pub(crate) fn data_modified(_: &Object) -> io::Result<SystemTime> {
    refuse()
}

pub(crate) fn open(_: &Object) -> io::Result<(Box<dyn Read + Send>, Arc<dyn Seekable>)> {
    refuse()
}

pub(crate) fn delete(_: &Object) -> io::Result<OldContent> {
    refuse()
}

pub(crate) fn remove_empty_folder(_: &Path) -> io::Result<()> {
    refuse()
}

pub(crate) struct Upload(());

impl Upload {
    pub(crate) fn new(_: &Path, _: Condition) -> io::Result<Self> {
        refuse()
    }

    pub(crate) fn set_modified(&mut self, _: SystemTime) {}

    pub(crate) fn commit(self) -> io::Result<OldContent> {
        refuse()
    }
}

impl Write for Upload {
    fn write(&mut self, _: &[u8]) -> io::Result<usize> {
        refuse()
    }

    fn flush(&mut self) -> io::Result<()> {
        refuse()
    }
}
