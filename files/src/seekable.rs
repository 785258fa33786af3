//! A file whose parts can be read in any order, by several readers at once.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;

pub(crate) trait Seekable: Send + Sync {
    fn size(&self) -> u64;
    /// All of the range, or an error. In an object store each call is a request.
    fn read_range(&self, range: Range<u64>) -> io::Result<Bytes>;
}

struct LocalFile {
    file: File,
    size: u64,
}

pub(crate) fn local(file: File) -> io::Result<Arc<dyn Seekable>> {
    let size = file.metadata()?.len();
    Ok(Arc::new(LocalFile { file, size }))
}

impl Seekable for LocalFile {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_range(&self, range: Range<u64>) -> io::Result<Bytes> {
        if range.start > range.end || range.end > self.size {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.file.read_exact_at(&mut bytes, range.start)?;
        Ok(bytes.into())
    }
}
