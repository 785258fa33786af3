//! Which original became which copy, in one partition.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use super::{MigrateError, Result};

/// Originals and their copies, both at consecutive offsets.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Span {
    original: i64,
    copy: i64,
    count: i64,
}

#[derive(Clone, Debug)]
pub struct OffsetMap {
    first_copy: i64,
    spans: Vec<Span>,
}

impl OffsetMap {
    pub fn new(first_copy: i64) -> Self {
        let spans = Vec::new();
        Self { first_copy, spans }
    }

    pub fn first_copy(&self) -> i64 {
        self.first_copy
    }

    pub fn next_copy(&self) -> i64 {
        self.spans
            .last()
            .map_or(self.first_copy, |it| it.copy + it.count)
    }

    /// The offset after the last original that has a copy.
    pub fn next_original(&self) -> i64 {
        self.spans.last().map_or(0, |it| it.original + it.count)
    }

    pub fn push(&mut self, original: i64, count: i64) {
        let copy = self.next_copy();
        match self.spans.last_mut() {
            Some(last) if last.original + last.count == original => last.count += count,
            _ => self.spans.push(Span {
                original,
                copy,
                count,
            }),
        }
    }

    /// Forgets the copies from this offset on, which were planned and never stored.
    pub fn truncate(&mut self, end: i64) {
        self.spans
            .truncate(self.spans.partition_point(|it| it.copy < end));
        if let Some(last) = self.spans.last_mut() {
            last.count = last.count.min(end - last.copy);
        }
    }

    /// Where a reader that would go on at `offset` finds the same next record.
    pub fn translate(&self, offset: i64) -> i64 {
        let index = self
            .spans
            .partition_point(|it| it.original + it.count <= offset);
        let within = |it: &Span| it.copy + (offset - it.original).max(0);
        self.spans.get(index).map_or(self.next_copy(), within)
    }

    /// Each original's offset with its copy's, from the original at `offset` on.
    pub fn pairs(&self, offset: i64) -> impl Iterator<Item = (i64, i64)> {
        self.spans.iter().flat_map(move |span| {
            let skipped = (offset - span.original).max(0);
            (skipped..span.count).map(|index| (span.original + index, span.copy + index))
        })
    }
}

/// So that a wrong path shows before anything is deleted. It leaves what the file holds.
pub fn check_writable(path: &Path) -> Result<()> {
    let opened = File::options().append(true).create(true).open(path);
    opened.map(drop).map_err(|cause| failed(path, cause))
}

/// Each map comes with its partition, and the offset up to which that was read.
pub fn write<'a>(path: &Path, maps: impl Iterator<Item = (i32, &'a OffsetMap, i64)>) -> Result<()> {
    let write = || {
        let mut file = BufWriter::new(File::create(path)?);
        writeln!(file, "partition,original,copy,count")?;
        for (partition, map, end) in maps {
            for Span {
                original,
                copy,
                count,
            } in &map.spans
            {
                writeln!(file, "{partition},{original},{copy},{count}")?;
            }
            writeln!(file, "{partition},{end},{},0", map.next_copy())?;
        }
        file.flush()
    };
    write().map_err(|cause| failed(path, cause))
}

fn failed(path: &Path, cause: io::Error) -> MigrateError {
    let path = path.into();
    MigrateError::MapFile { path, cause }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_plain_list_through_gaps_and_truncations() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let first = random.i64(0..50);
            let (mut map, mut originals) = (OffsetMap::new(first), Vec::new());
            for _ in 0..random.u8(..12) {
                let next = originals.last().map_or(0, |it: &i64| it + 1);
                assert_eq!(map.next_original(), next);
                let (start, count) = (next + random.i64(0..3), random.i64(1..5));
                map.push(start, count);
                originals.extend(start..start + count);
                if random.u8(..3) == 0 {
                    originals.truncate(random.usize(..=originals.len()));
                    map.truncate(first + originals.len() as i64);
                }
            }
            for offset in 0..80 {
                let before = originals.partition_point(|&it| it < offset);
                assert_eq!(map.translate(offset), first + before as i64);
                let expected = originals.iter().copied().zip(first..).skip(before);
                assert!(map.pairs(offset).eq(expected));
            }
        }
    }
}
