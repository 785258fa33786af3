//! JSON Lines and plain text: a record on each line.

use std::ops::Range;
use std::sync::Arc;

use topicveil_engine::Schema;

use crate::chunk::{
    ByteSink, Chunk, Encoding, Entry, Kept, Output, Records, Results, Source, State,
};
use crate::error::Problem;
use crate::input::as_text;
use crate::json_lines::{check, content};
use crate::partitioned_json::with_partitions;
use crate::{Input, Malformed};

struct Lines {
    bytes: Vec<u8>,
    first_number: u64,
    /// No record came before these.
    opens_file: bool,
}

fn chunk_reader(mut input: Input) -> impl FnMut() -> Result<Option<Lines>, Problem> {
    let (mut number, mut opens_file) = (1, true);
    move || {
        let mut lines = Lines {
            bytes: Vec::new(),
            first_number: number,
            opens_file,
        };
        let has_more = input.read_lines(number, &mut lines.bytes)?;
        number += memchr::memchr_iter(b'\n', &lines.bytes).count() as u64;
        opens_file = opens_file && content(&lines.bytes).is_empty();
        Ok(has_more.then_some(lines))
    }
}

impl Lines {
    /// Each with its line end.
    fn each(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let ends = memchr::memchr_iter(b'\n', &self.bytes)
            .map(|at| at + 1)
            .chain([self.bytes.len()]);
        let lines = ends.scan(0, |start, end| {
            Some(&self.bytes[std::mem::replace(start, end)..end])
        });
        (self.first_number..).zip(lines.filter(|line| !line.is_empty()))
    }
}

pub(super) fn open_json(input: Input) -> Source {
    let (partitions, mut next) = (input.partitions.clone(), chunk_reader(input));
    let source = Source::new(move || Ok(next()?.map(JsonLinesChunk)), ByteSink::default());
    with_partitions(source, partitions)
}

struct JsonLinesChunk(Lines);

/// `null` is a tombstone, as exports write it.
pub(super) fn state_of_json(text: &[u8]) -> State {
    match text {
        b"null" => State::Empty,
        _ => check(text).map_or_else(State::Malformed, |()| State::Value),
    }
}

pub(super) fn json_of<'a>(record: &Kept<'a>) -> Result<&'a [u8], Problem> {
    // A processor may return anything.
    let is_json = !record.is_changed
        || matches!(
            (record.bytes.first(), record.bytes.last()),
            (Some(b'{'), Some(b'}')) | (Some(b'['), Some(b']'))
        );
    if is_json {
        Ok(record.bytes)
    } else {
        Err(record.unwritable())
    }
}

impl Chunk for JsonLinesChunk {
    fn size(&self) -> u64 {
        self.0.bytes.len() as u64
    }

    fn records(&mut self) -> Result<Records, Problem> {
        let mut entries = Vec::new();
        for (number, text) in self
            .0
            .each()
            .map(|(number, line)| (number, content(line)))
            .filter(|it| !it.1.is_empty())
        {
            let state = state_of_json(text);
            // Pieces of a file in another format can pass for records that no rule covers.
            let is_foreign = self.0.opens_file
                && entries.is_empty()
                && (!text.starts_with(b"{") || text.contains(&0));
            if let State::Malformed(cause) = &state
                && (is_foreign || matches!(cause, Malformed::Indented | Malformed::LineEnds))
            {
                return Err(Problem::at(
                    number,
                    format!("this is not JSON Lines: {cause}"),
                ));
            }
            entries.push(Entry {
                number,
                range: range_in(&self.0.bytes, text),
                state,
            });
        }
        Ok(Records {
            bytes: std::mem::take(&mut self.0.bytes),
            entries,
            encoding: Encoding::Json,
        })
    }

    fn render(&self, results: Results) -> Result<Output, Problem> {
        let mut out = Vec::with_capacity(results.0.bytes.len());
        for record in results.kept() {
            if record.is_changed && memchr::memchr(b'\n', record.bytes).is_some() {
                return Err(record.unwritable());
            }
            out.extend_from_slice(json_of(&record)?);
            out.push(b'\n');
        }
        Ok(Output::Bytes(out))
    }

    fn export(&self, results: Results) -> Result<Output, Problem> {
        self.render(results)
    }
}

fn range_in(whole: &[u8], part: &[u8]) -> Range<usize> {
    let start = part.as_ptr().addr() - whole.as_ptr().addr();
    start..start + part.len()
}

pub(super) fn open_text(mut input: Input) -> Result<Source, Problem> {
    let head = input.take_mark()?.into();
    let mut next = chunk_reader(input);
    // As a string, a line that opens with `{` is not taken for broken JSON.
    let schema = Arc::new(Schema::of_text());
    Ok(Source::new(
        move || Ok(next()?.map(|lines| TextChunk(lines, schema.clone()))),
        ByteSink {
            head,
            ..ByteSink::default()
        },
    ))
}

struct TextChunk(Lines, Arc<Schema>);

impl TextChunk {
    /// Each line's number, text and line end. A carriage return alone ends a line too.
    fn lines(&self) -> impl Iterator<Item = (u64, &[u8], &[u8])> {
        self.0.each().flat_map(|(number, line)| {
            let length = line
                .iter()
                .rposition(|byte| !b"\r\n".contains(byte))
                .map_or(0, |at| at + 1);
            let (text, end) = line.split_at(length);
            let mut pieces = text.split(|&byte| byte == b'\r').peekable();
            std::iter::from_fn(move || {
                Some((
                    number,
                    pieces.next()?,
                    if pieces.peek().is_some() { b"\r" } else { end },
                ))
            })
        })
    }
}

impl Chunk for TextChunk {
    fn size(&self) -> u64 {
        self.0.bytes.len() as u64
    }

    fn records(&mut self) -> Result<Records, Problem> {
        let mut entries = Vec::new();
        for (number, text, _) in self.lines() {
            let state = if as_text(text, number)?.is_empty() {
                State::Empty
            } else {
                State::Value
            };
            entries.push(Entry {
                number,
                range: range_in(&self.0.bytes, text),
                state,
            });
        }
        Ok(Records::with_schema(&self.1, self.0.bytes.clone(), entries))
    }

    fn render(&self, results: Results) -> Result<Output, Problem> {
        let (ends, mut out): (Vec<_>, _) = (self.lines().map(|it| it.2).collect(), Vec::new());
        for record in results.kept() {
            out.extend_from_slice(record.bytes);
            out.extend_from_slice(ends[record.index]);
        }
        Ok(Output::Bytes(out))
    }

    fn export(&self, results: Results) -> Result<Output, Problem> {
        let line = |record: Kept| {
            let text = String::from_utf8_lossy(record.bytes);
            format!("{}\n", serde_json::json!({"text": text}))
        };
        let lines: String = results.kept().map(line).collect();
        Ok(Output::Bytes(lines.into()))
    }
}
