//! Keeps producers' progress across a restart of the process. It holds numbers, and nothing of a record.
//!
//! Nothing is synced to the disk: a line that is lost leaves less proof, and never a false one.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use super::progress::{Key, Progress};

/// Producers give up on a batch within minutes, and a cluster that is made anew uses their IDs again.
const LIFETIME: Duration = Duration::from_secs(3600);
/// The file is written afresh once it has so many more lines than entries.
const SPARE_LINES: usize = 1000;
const MAX_ENTRIES: usize = 1000;

type Line = (Key, SystemTime, Progress);

pub struct Journal {
    path: PathBuf,
    latest: HashMap<Key, (SystemTime, Progress)>,
    /// Open for appending, with the number of its lines.
    file: Option<(File, usize)>,
}

fn is_current(saved: SystemTime) -> bool {
    saved.elapsed().unwrap_or_default() < LIFETIME
}

fn encode(line: Line) -> io::Result<String> {
    Ok(serde_json::to_string(&line)? + "\n")
}

impl Journal {
    /// Creates nothing until there is something to save.
    pub fn open(path: PathBuf) -> Self {
        let text = fs::read_to_string(&path).unwrap_or_default();
        let lines = text.lines().flat_map(serde_json::from_str::<Line>);
        let lines = lines.filter(|(_, saved, _)| is_current(*saved));
        Self {
            latest: lines.map(|(key, saved, it)| (key, (saved, it))).collect(),
            path,
            file: None,
        }
    }

    pub fn exists(&self) -> bool {
        self.path.exists()
    }

    pub fn entries(&self) -> impl Iterator<Item = (Key, Progress)> {
        self.latest.iter().map(|(key, (_, it))| (*key, *it))
    }

    pub fn save(&mut self, key: Key, progress: Progress) -> io::Result<()> {
        let now = SystemTime::now();
        self.latest.insert(key, (now, progress));
        let most_lines = self.latest.len().min(MAX_ENTRIES) + SPARE_LINES;
        self.file = Some(match self.file.take() {
            Some((mut file, lines)) if lines < most_lines => {
                file.write_all(encode((key, now, progress))?.as_bytes())?;
                (file, lines + 1)
            }
            _ => self.rewrite()?,
        });
        Ok(())
    }

    pub fn remove(&mut self, is_stale: impl Fn(&Key, &Progress) -> bool) -> io::Result<()> {
        let stale = self.latest.extract_if(|key, (_, it)| is_stale(key, it));
        if stale.count() > 0 {
            self.file = None;
            self.file = Some(self.rewrite()?);
        }
        Ok(())
    }

    /// Keeps the entries that were saved last.
    fn rewrite(&mut self) -> io::Result<(File, usize)> {
        let mut kept: Vec<_> = self.latest.drain().collect();
        kept.retain(|(_, (saved, _))| is_current(*saved));
        kept.sort_by_key(|(_, (saved, _))| std::cmp::Reverse(*saved));
        self.latest.extend(kept.into_iter().take(MAX_ENTRIES));

        let lines = self.latest.iter();
        let lines = lines.map(|(key, (saved, it))| encode((*key, *saved, *it)));
        let draft = self.path.with_added_extension("draft");
        self.path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mut file = File::create(&draft)?;
        file.write_all(lines.collect::<io::Result<String>>()?.as_bytes())?;
        fs::rename(draft, &self.path)?;
        Ok((file, self.latest.len()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(gap: i32) -> Progress {
        let mut progress = Progress::default();
        progress.gap = Some(gap);
        progress
    }

    #[test]
    fn the_last_whole_line_of_each_producer_is_read_back_from_a_file_that_stays_small() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state/producers");
        let mut journal = Journal::open(path.clone());
        assert!(!path.exists());
        for number in 0..20 * MAX_ENTRIES as i32 {
            journal.save((number.into(), 0, 0), at(0)).unwrap();
            journal.save((-1, 0, 0), at(number)).unwrap();
        }
        journal.save((-1, 0, 0), at(7)).unwrap();
        let text = fs::read_to_string(&path).unwrap();
        assert!(text.len() < 1 << 20);

        let torn = encode(((-1, 0, 0), SystemTime::now(), at(8))).unwrap();
        let old = encode(((-2, 0, 0), SystemTime::now() - LIFETIME, at(9))).unwrap();
        fs::write(&path, [&text, &old, &torn[..torn.len() - 2]].concat()).unwrap();
        let read: HashMap<_, _> = Journal::open(path).entries().collect();
        assert_eq!(read.get(&(-1, 0, 0)), Some(&at(7)));
        assert_eq!(read.get(&(-2, 0, 0)), None);
    }
}
