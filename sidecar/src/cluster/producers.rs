//! The [`Progress`] of every idempotent producer, and which of it goes to the journal.

use std::io;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use quick_cache::unsync::Cache;

use super::journal::Journal;
use super::progress::{Key, Progress, Sent};
use crate::lock;

const MAX_ENTRIES: usize = 100_000;

pub struct Producers {
    entries: Mutex<Cache<Key, Progress>>,
    journal: Option<Mutex<Journal>>,
    lacks_history: bool,
    must_create_journal: AtomicBool,
}

impl Producers {
    /// What was saved in `file` outlives the process.
    pub fn new(file: Option<PathBuf>) -> Self {
        let (mut entries, journal) = (Cache::new(MAX_ENTRIES), file.map(Journal::open));
        for (key, progress) in journal.iter().flat_map(Journal::entries) {
            entries.insert(key, progress);
        }
        let lacks_history = !journal.as_ref().is_some_and(Journal::exists);
        Self {
            lacks_history,
            must_create_journal: lacks_history.into(),
            entries: Mutex::new(entries),
            journal: journal.map(Mutex::new),
        }
    }

    pub fn progress(&self, batch: Sent) -> Progress {
        let found = lock(&self.entries).get(&batch.key).copied();
        self.narrow(found, batch)
    }

    /// A batch of an older epoch changes nothing.
    pub fn change(&self, batch: Sent, change: impl FnOnce(&mut Progress)) {
        let mut entries = lock(&self.entries);
        let found = entries.get(&batch.key).copied();
        if found.is_none_or(|it| it.epoch() <= batch.sequence.epoch) {
            let mut progress = self.narrow(found, batch);
            change(&mut progress);
            entries.insert(batch.key, progress);
        }
    }

    fn narrow(&self, found: Option<Progress>, batch: Sent) -> Progress {
        let mut progress = found.unwrap_or_default().of(batch);
        progress.lacks_history = self.lacks_history;
        progress
    }

    pub fn save(&self, batch: Sent) -> io::Result<()> {
        // That there is a journal tells the next process that what it does not list was never split.
        let is_first = || self.must_create_journal.swap(false, Ordering::Relaxed);
        match &self.journal {
            Some(journal) if self.progress(batch).is_worth_saving(batch) || is_first() => {
                // Read under the journal's lock, so that its last line is the latest.
                let mut journal = lock(journal);
                let progress = lock(&self.entries).get(&batch.key).copied();
                journal.save(batch.key, progress.unwrap_or_default())
            }
            _ => Ok(()),
        }
    }

    /// A broker has just given out this ID and epoch, so whatever is known under them is of an earlier
    /// cluster at the same address.
    pub fn forget(&self, producer: i64, epoch: i16) -> io::Result<()> {
        let is_stale = |key: &Key, it: &Progress| key.0 == producer && it.epoch() >= epoch;
        lock(&self.entries).retain(|key, it| !is_stale(key, it));
        let journal = self.journal.as_ref();
        journal.map_or(Ok(()), |it| lock(it).remove(is_stale))
    }
}
