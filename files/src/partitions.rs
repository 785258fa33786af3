//! Folders named `column=value`, as Hive, Spark and pyarrow write them.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, utf8_percent_encode};
use tokio::runtime::Handle;
use topicveil_engine::{Need, Outcome, Schema, Unframed, Verdict, push_cell, split_cells};
use topicveil_rules::Direction;
use topicveil_runtime::{BatchOptions, TopicPolicy};

use crate::error::Problem;

/// A column's name and value.
pub(crate) type Partition = (String, Option<String>);

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// Of local file systems and of HDFS.
const MAX_NAME_BYTES: usize = 255;

pub(crate) fn parse(folder: &[u8]) -> Option<Partition> {
    let (name, value) = folder.split_at(memchr::memchr(b'=', folder).filter(|&at| at > 0)?);
    let decode = |text| percent_decode(text).decode_utf8_lossy().into_owned();
    let value = Some(decode(&value[1..])).filter(|it| it != NULL);
    Some((decode(name), value))
}

/// Split as bytes, since `Path` would take the `//` out of a URL.
pub(crate) fn segments(path: &Path) -> Vec<&[u8]> {
    let bytes = path.as_os_str().as_encoded_bytes();
    bytes.split(|&byte| byte == b'/').collect()
}

/// Those above a file, outermost first, each with its index in [`segments`].
fn above(file: &Path) -> Vec<(usize, Partition)> {
    let mut segments = segments(file);
    segments.pop();
    let mut folders = Vec::new();
    for (index, segment) in segments.into_iter().enumerate() {
        match segment {
            b"" | b"." => {}
            b".." => drop(folders.pop()),
            _ => folders.push(parse(segment).map(|it| (index, it))),
        }
    }
    folders.into_iter().flatten().collect()
}

/// The columns that a file's folders add to it. Of two with one name, the inner counts.
pub(crate) fn columns_of(file: &Path) -> Vec<Partition> {
    let mut columns: Vec<Partition> = Vec::new();
    for (_, partition) in above(file) {
        columns.retain(|it| it.0 != partition.0);
        columns.push(partition);
    }
    columns
}

/// Hive changes the letter case of columns, so each takes the spelling that it has in `names`.
pub(crate) fn spelled(column: &str, names: &[&str]) -> String {
    let same = names.iter().find(|it| **it == column);
    let name = same.or_else(|| names.iter().find(|it| it.eq_ignore_ascii_case(column)));
    name.map_or(column, |it| it).into()
}

/// Whether a folder is a partition, or inside one.
pub(crate) fn is_in_one(folder: &Path) -> bool {
    !above(&folder.join("file")).is_empty()
}

/// The partitions above one file, as a record by themselves.
pub(crate) struct FolderRow {
    file: PathBuf,
    pub partitions: Vec<(usize, Partition)>,
    schema: Schema,
    cells: Vec<u8>,
}

/// What rules make of a [`FolderRow`].
pub(crate) enum Treated {
    /// One for each partition.
    Values(Vec<Option<String>>),
    Blocked(String),
}

impl FolderRow {
    /// None if it is in no partition. Its columns are [`spelled`] as in `names`.
    pub fn of(file: &Path, names: &[&str]) -> Option<Self> {
        let partitions = Some(above(file)).filter(|it| !it.is_empty())?;
        let (mut paths, mut cells) = (Vec::new(), Vec::new());
        for (_, (column, value)) in &partitions {
            paths.push(vec![spelled(column, names)]);
            push_cell(value.as_deref().map(str::as_bytes), &mut cells);
        }
        Some(Self {
            file: file.into(),
            partitions,
            schema: Schema::of_cells(&paths),
            cells,
        })
    }

    pub fn record(&self) -> Unframed<'_> {
        Unframed::new(&self.schema, &self.cells)
    }

    pub fn has_column(&self, name: &str) -> bool {
        self.partitions.iter().any(|(_, it)| it.0 == name)
    }

    pub fn treat(
        &self,
        topic: &TopicPolicy,
        direction: Direction,
        outcome: &mut Outcome,
    ) -> Result<Treated, Problem> {
        drive(topic, |topic| {
            topic.apply_unframed(direction, self.record(), outcome)
        })?;
        let is_refused = outcome.verdict() == Verdict::Blocked
            || outcome.is_quarantined()
            || outcome.headers().is_some();
        let cells = split_cells(outcome.value().unwrap_or(&self.cells));
        Ok(
            match cells.filter(|it| !is_refused && it.len() == self.partitions.len()) {
                Some(cells) => {
                    let text = |it: &[u8]| String::from_utf8_lossy(it).into_owned();
                    Treated::Values(cells.into_iter().map(|it| it.map(text)).collect())
                }
                None => Treated::Blocked(
                    (outcome.block_reason())
                        .unwrap_or_else(|| "a folder cannot hold what the rules make of it".into()),
                ),
            },
        )
    }

    /// The file's [`segments`] with these values. A folder whose value is the same keeps its spelling.
    pub fn renamed(&self, values: &[Option<String>]) -> Result<Vec<Vec<u8>>, Problem> {
        let mut segments: Vec<_> = segments(&self.file).into_iter().map(Vec::from).collect();
        for ((index, (column, old)), new) in self.partitions.iter().zip(values) {
            if old == new {
                continue;
            }
            // Spark writes an empty value as null too, and cannot read `column=`.
            let value = new.as_deref().filter(|it| !it.is_empty()).unwrap_or(NULL);
            let name = &mut segments[*index];
            name.truncate(memchr::memchr(b'=', name).map_or(0, |at| at + 1));
            name.extend(utf8_percent_encode(value, ESCAPED).flat_map(str::bytes));
            if name.len() > MAX_NAME_BYTES {
                return Err(Problem::new(format!(
                    "the name of its folder for `{column}` would be over {MAX_NAME_BYTES} bytes: pseudonymize or mask that column, or partition by another"
                )));
            }
        }
        Ok(segments)
    }
}

pub(crate) fn join(segments: &[Vec<u8>]) -> PathBuf {
    OsString::from_vec(segments.join(&b'/')).into()
}

/// `part.csv.gz` as `part-2.csv.gz`, for a file whose folder has merged with another.
pub(crate) fn numbered(path: &Path, number: u64) -> PathBuf {
    let mut name = Vec::from(path.file_name().unwrap_or_default().as_encoded_bytes());
    let end = memchr::memchr(b'.', &name).unwrap_or(name.len());
    if number > 1 {
        name.splice(end..end, format!("-{number}").into_bytes());
    }
    path.with_file_name(OsString::from_vec(name))
}

/// Runs `work` on one record until it has the keys that it needs.
pub(crate) fn drive<T>(
    topic: &TopicPolicy,
    mut work: impl FnMut(&TopicPolicy) -> Result<T, Need>,
) -> Result<T, Problem> {
    let (mut topic, options) = (topic.clone(), BatchOptions::without_deadline());
    topic.set_compacted(false);
    let driven = topic.drive_blocking(&Handle::current(), options, |topic, needs| {
        needs.check(work(topic))
    });
    let done = driven.map_err(Problem::new)?;
    done.ok_or_else(|| Problem::new("a key for its folder's name is unavailable"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_value_survives_as_one_folder() {
        let mut random = fastrand::Rng::with_seed(18);
        let alphabet: Vec<_> = "a/=%. :@+\\é\n\0".chars().collect();
        let row = FolderRow::of(Path::new("s3://b/x=1/../d=%41/k=v/a=b.csv"), &[]).unwrap();
        for _ in 0..500 {
            let letter = |_| alphabet[random.usize(..alphabet.len())];
            let value: String = (0..12).map(letter).collect();
            let values = [Some("A".into()), Some(value.clone())];
            let path = join(&row.renamed(&values).unwrap());
            assert!(path.to_str().unwrap().starts_with("s3://b/x=1/../d=%41/k="));
            let expected = [("d".into(), Some("A".into())), ("k".into(), Some(value))];
            assert_eq!(columns_of(&path), expected);
        }
    }
}
