//! A folder or a bucket as a source. A split is one version of a file, or some of its row groups.

use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use topicveil_engine::Filter;
use topicveil_files::{
    Converter, DataFile, Destination, FileError, FileSet, Format, OpenFile, ReadOptions,
    SchemaSampler, Task, Watcher,
};
use topicveil_runtime::TopicPolicy;

use crate::access::Access;
use crate::reads::{MAX_SPLITS, Plan, Split};
use crate::{Code, Failure, Summary};

const SAMPLED_FILES: usize = 64;
/// Of records with no schema of their own, among all those files.
const SAMPLED_BYTES: usize = 4 << 20;

pub struct Folder {
    pub root: PathBuf,
    pub options: ReadOptions,
    pub split_size: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct FileSplit {
    relative: PathBuf,
    version: String,
    row_groups: Option<Range<usize>>,
}

/// Notices name fields and lines that the caller may not see. The counts say enough.
pub struct Silent;

impl Watcher for Silent {
    fn tell(&self, _: &str) {}
    fn advance(&self, _: u64) {}
}

/// At most `limit`, evenly, with the first and the last.
pub fn spread<T>(all: &[T], limit: usize) -> impl Iterator<Item = &T> {
    let count = all.len().min(limit);
    (0..count).map(move |index| &all[index * (all.len() - 1) / (count - 1).max(1)])
}

/// With a filter, a damaged record is left out and counted, and is never passed on as it is.
fn reveal(policy: TopicPolicy, filter: Option<Filter>, format: Format) -> Result<Task, Failure> {
    let filter = match (filter, format) {
        (None, Format::JsonLines | Format::Json | Format::Csv) => {
            Some(Filter::everything().map_err(|it| Code::Internal.because(it))?)
        }
        (filter, _) => filter,
    };
    Ok(Task::Reveal(policy, filter.map(Into::into)))
}

fn cut(sizes: &[u64], split_size: u64) -> Vec<Range<usize>> {
    let (mut ranges, mut start, mut size) = (Vec::new(), 0, 0_u64);
    for (end, more) in (1..).zip(sizes) {
        size = size.saturating_add(*more);
        if size >= split_size || end == sizes.len() {
            ranges.push(start..end);
            (start, size) = (end, 0);
        }
    }
    ranges
}

/// Nothing is there, or the way to it is through a link.
pub fn is_absent(cause: &io::Error) -> bool {
    use ErrorKind::{InvalidInput, NotADirectory, NotFound};
    matches!(cause.kind(), NotFound | NotADirectory | InvalidInput)
}

/// A job that is running or was killed leaves copies of rows under `_temporary`, and a keyring keeps its
/// database's password in `NAME.postgres`.
fn is_served(relative: &Path) -> bool {
    let is_special =
        |it: &str| !it.contains('=') && (it.starts_with('_') || it.ends_with(".postgres"));
    relative
        .to_str()
        .is_some_and(|it| !it.rsplit('/').skip(1).any(is_special))
}

pub fn not_found() -> Failure {
    Code::NotFound.because("the source has no such folder or file, and no link is followed")
}

impl Folder {
    /// Each file with its size, and how many are skipped.
    fn list(&self, access: &Access) -> Result<(Vec<(FileSplit, u64)>, u64), Failure> {
        let below = &access.target.below;
        if below.contains('=') && access.policy.filters_fetch() {
            return Err(Code::Invalid.because(
                "rules hide some of this source, so its partitions cannot be named: filter with `where`",
            ));
        }
        let set = match FileSet::find_below(&self.root, Path::new(below), self.options, Silent) {
            Err(FileError::Read { cause, .. }) if is_absent(&cause) => return Err(not_found()),
            found => found?,
        };
        set.refuse_tables()?;
        if set.table_warnings().next().is_some() {
            return Err(Code::Unreadable.because(
                "this file belongs to a table, which may have deleted its rows: go through the table's own engine",
            ));
        }
        if !below.is_empty() && set.files.is_empty() && set.skipped().next().is_none() {
            return Err(not_found());
        }
        let mut files = Vec::new();
        for file in set.files.iter().filter(|it| is_served(&it.relative)) {
            let split = FileSplit {
                relative: file.relative.clone(),
                version: file.version.clone(),
                row_groups: None,
            };
            files.push((split, file.size));
        }
        // A write that is under way is no part of the source yet.
        let is_draft = |path: &Path| path.as_os_str().as_encoded_bytes().ends_with(b".topicveil");
        let skipped = set.skipped().filter(|it| !is_draft(&it.path)).count();
        let skipped = skipped + set.files.len() - files.len();
        Ok((files, skipped as u64))
    }

    fn open(&self, split: &FileSplit) -> Result<OpenFile<'static>, FileError> {
        let file = DataFile::at(&self.root, &split.relative).map_err(|error| match error {
            FileError::Read { file, cause } if is_absent(&cause) => FileError::Changed { file },
            other => other,
        })?;
        let mut input = file.open_version(&split.version)?;
        if let Some(groups) = &split.row_groups {
            input.select_row_groups(groups.clone());
        }
        Ok(OpenFile {
            format: (self.options.format).unwrap_or_else(|| Format::of(&mut input)),
            dialect: self.options.dialect,
            watcher: &Silent,
            input,
        })
    }

    /// None unless it is Parquet whose index can be read. If it is damaged, its split will say so.
    fn row_groups(&self, file: &FileSplit) -> Option<Vec<Range<usize>>> {
        let groups = self.open(file).and_then(|it| it.row_groups()).ok()??;
        let sizes = Vec::from_iter(groups.iter().map(|it| it.bytes));
        Some(cut(&sizes, self.split_size)).filter(|it| it.len() > 1)
    }

    pub fn plan(
        &self,
        access: &Access,
        needs_splits: bool,
        sampler: Option<&mut SchemaSampler>,
    ) -> Result<Plan, Failure> {
        let (files, skipped_files) = self.list(access)?;
        let mut plan = Plan {
            skipped_files,
            is_empty: files.is_empty(),
            ..Plan::default()
        };
        if let Some(sampler) = sampler {
            let bytes = SAMPLED_BYTES / files.len().clamp(1, SAMPLED_FILES);
            let mut sample = |file| -> Result<(), Failure> {
                let open = self.open(file)?;
                let task = reveal(access.policy.clone().unaudited(), None, open.format)?;
                Ok(sampler.add(open, &task, bytes)?)
            };
            // One bad file costs only its own split.
            let failures = spread(&files, SAMPLED_FILES).filter_map(|it| sample(&it.0).err());
            plan.sampling_failure = failures.last();
        }
        for (file, size) in files.into_iter().filter(|_| needs_splits) {
            let groups = (size > self.split_size).then(|| self.row_groups(&file));
            let groups = match groups.flatten() {
                Some(groups) => groups.into_iter().map(Some).collect(),
                None => vec![None],
            };
            let split = |row_groups| {
                Split::File(FileSplit {
                    row_groups,
                    ..file.clone()
                })
            };
            plan.splits.extend(groups.into_iter().map(split));
            if plan.splits.len() > MAX_SPLITS {
                return Err(Code::TooLarge.because(format!(
                    "a read has at most {MAX_SPLITS} splits: name a folder below the source"
                )));
            }
        }
        Ok(plan)
    }

    pub fn read(
        &self,
        split: &FileSplit,
        policy: TopicPolicy,
        filter: Option<Filter>,
        converter: &mut Converter,
        out: &mut dyn Write,
    ) -> Result<Summary, Failure> {
        let open = self.open(split)?;
        let task = reveal(policy, filter, open.format)?;
        let done = open.run(&task, Destination::Converted(converter, out))?;
        // A file that was overwritten in place may have given rows of both versions.
        if self.root.exists() {
            self.open(split)?;
        }
        Ok(Summary {
            withheld: done.left_out - done.unreadable,
            unreadable: done.unreadable,
            undecided: done.undecided,
            unread: done.unread.total(),
            closed: done.left_closed,
            ..Summary::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_row_group_is_in_one_split() {
        assert_eq!(cut(&[4, 4, 9, 1, 0], 8), [0..2, 2..3, 3..5]);
    }

    #[test]
    fn samples_reach_from_the_first_to_the_last() {
        let sampled = |count| Vec::from_iter(spread(&Vec::from_iter(0..count), 3).copied());
        assert_eq!(
            [sampled(0), sampled(1), sampled(9)],
            [vec![], vec![0], vec![0, 4, 8]]
        );
    }
}
