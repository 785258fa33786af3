//! A column's pages wait until its row group is complete, however large that is.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use parquet::arrow::arrow_writer::{PageKey, PageStore, PageStoreArgs, PageStoreFactory};
use parquet::errors::{ParquetError, Result};

/// Of one row group. The rest goes to a file with no name, if one can be made.
const MAX_RESIDENT_BYTES: usize = 32 << 20;

/// For the columns of one row group.
#[derive(Clone, Debug, Default)]
pub(super) struct Spill(Arc<Mutex<Shared>>);

#[derive(Debug, Default)]
struct Shared {
    resident: usize,
    file: Option<File>,
    length: u64,
    /// Those that have been put and not taken, in any column.
    pages: usize,
}

enum Page {
    Resident(Bytes),
    Spilled(Range<u64>),
}

struct Column {
    spill: Spill,
    pages: Vec<Option<Page>>,
}

impl PageStoreFactory for Spill {
    fn create(&self, _: &PageStoreArgs<'_>) -> Result<Box<dyn PageStore>> {
        Ok(Box::new(Column {
            spill: self.clone(),
            pages: Vec::new(),
        }))
    }
}

impl PageStore for Column {
    fn put(&mut self, bytes: Bytes) -> Result<PageKey> {
        let shared = &mut *self.spill.0.lock().unwrap_or_else(PoisonError::into_inner);
        if shared.resident > MAX_RESIDENT_BYTES && shared.file.is_none() {
            shared.file = tempfile::tempfile().ok();
        }
        self.pages.push(Some(match &mut shared.file {
            Some(file) => {
                file.write_all(&bytes)?;
                shared.length += bytes.len() as u64;
                Page::Spilled(shared.length - bytes.len() as u64..shared.length)
            }
            None => {
                shared.resident += bytes.len();
                Page::Resident(bytes)
            }
        }));
        shared.pages += 1;
        Ok(PageKey::new(self.pages.len() as u64 - 1))
    }

    fn take(&mut self, key: PageKey) -> Result<Bytes> {
        let shared = &mut *self.spill.0.lock().unwrap_or_else(PoisonError::into_inner);
        let bytes = match (
            self.pages
                .get_mut(key.get() as usize)
                .and_then(Option::take),
            &shared.file,
        ) {
            (Some(Page::Resident(bytes)), _) => bytes,
            (Some(Page::Spilled(range)), Some(file)) => {
                let mut bytes = vec![0; (range.end - range.start) as usize];
                file.read_exact_at(&mut bytes, range.start)?;
                bytes.into()
            }
            _ => return Err(ParquetError::General("a page was taken twice".into())),
        };
        shared.pages -= 1;
        if shared.pages == 0 {
            *shared = Shared::default();
        }
        Ok(bytes)
    }
}
