//! A JSON file: an array of records, or one record after another, laid out in any way.

use std::io::BufRead;

use super::lines::{json_of, state_of_json};
use crate::Input;
use crate::chunk::{ByteSink, Chunk, Encoding, Entry, Output, Records, Results, Source, State};
use crate::error::Problem;
use crate::input::{BUFFER_BYTES, MAX_RECORD_BYTES};
use crate::partitioned_json::with_partitions;

/// Records, each after the white space that led up to it.
struct JsonChunk {
    records: Records,
    in_array: bool,
}

/// Finds where records end by their brackets and quotes alone. Their syntax is checked later.
struct Splitter {
    input: Input,
    line: u64,
    in_array: bool,
    is_closed: bool,
    is_first: bool,
}

pub(super) fn open(mut input: Input) -> Result<Source, Problem> {
    let mut head = input.take_mark()?.to_vec();
    let mut splitter = Splitter {
        input,
        line: 1,
        in_array: false,
        is_closed: false,
        is_first: true,
    };
    let mut tail: &[u8] = b"\n";
    if splitter.skip_space(&mut head)? == Some(b'[') {
        splitter.input.reader.consume(1);
        splitter.in_array = true;
        head.push(b'[');
        tail = if let [b'\r', ..] = splitter.input.reader.fill_buf()? {
            b"\r\n]\r\n"
        } else if let [b'\n', ..] = splitter.input.reader.fill_buf()? {
            b"\n]\n"
        } else {
            b"]\n"
        };
    }
    let separator: &[u8] = if splitter.in_array { b"," } else { b"" };
    let partitions = splitter.input.partitions.clone();
    let source = Source::new(
        move || splitter.chunk(),
        ByteSink {
            head,
            separator,
            tail,
            has_begun: false,
        },
    );
    Ok(with_partitions(source, partitions))
}

impl Splitter {
    /// Moves bytes to `out` up to the first that `stops`, and returns that one.
    fn copy_until(
        &mut self,
        out: &mut Vec<u8>,
        mut stops: impl FnMut(u8) -> bool,
    ) -> Result<Option<u8>, Problem> {
        let start = out.len();
        loop {
            let buffered = self.input.reader.fill_buf()?;
            let length = buffered
                .iter()
                .position(|&byte| stops(byte))
                .unwrap_or(buffered.len());
            let (next, is_over) = (buffered.get(length).copied(), buffered.is_empty());
            out.extend_from_slice(&buffered[..length]);
            self.input.reader.consume(length);
            if out.len() - start > MAX_RECORD_BYTES {
                return Err(Problem::at(
                    self.line,
                    format!(
                        "a record is larger than {} MiB: make the records the top-level array",
                        MAX_RECORD_BYTES >> 20
                    ),
                ));
            }
            if next.is_some() || is_over {
                self.line += memchr::memchr_iter(b'\n', &out[start..]).count() as u64;
                return Ok(next);
            }
        }
    }

    fn skip_space(&mut self, out: &mut Vec<u8>) -> Result<Option<u8>, Problem> {
        self.copy_until(out, |byte| !byte.is_ascii_whitespace())
    }

    /// Moves past a comma or the closing bracket. False if no record follows.
    fn advance(&mut self, out: &mut Vec<u8>) -> Result<bool, Problem> {
        let is_first = std::mem::take(&mut self.is_first);
        let start = out.len();
        match self.skip_space(out)? {
            next if !self.in_array => return Ok(next.is_some()),
            Some(b']') => self.is_closed = true,
            Some(_) if is_first => return Ok(true),
            Some(b',') => {}
            _ => {
                return Err(Problem::at(
                    self.line,
                    "the array is cut short, or lacks a comma",
                ));
            }
        }
        self.input.reader.consume(1);
        out.truncate(start);
        match (self.skip_space(out)?, self.is_closed) {
            (Some(_), true) => Err(Problem::at(
                self.line,
                "more follows the array: for an array on each line, pass --format jsonl",
            )),
            (_, is_closed) => Ok(!is_closed),
        }
    }

    fn chunk(&mut self) -> Result<Option<JsonChunk>, Problem> {
        let (mut bytes, mut entries) = (Vec::new(), Vec::new());
        while bytes.len() < BUFFER_BYTES && !self.is_closed && self.advance(&mut bytes)? {
            let (number, start) = (self.line, bytes.len());
            let (mut depth, mut in_string, mut is_escaped, mut is_whole) =
                (0_usize, false, false, false);
            self.copy_until(&mut bytes, |byte| {
                if is_whole
                    || (depth == 0
                        && !in_string
                        && (byte.is_ascii_whitespace() || b",]".contains(&byte)))
                {
                    return true;
                }
                match byte {
                    _ if is_escaped => is_escaped = false,
                    b'\\' if in_string => is_escaped = true,
                    b'"' => in_string = !in_string,
                    b'{' | b'[' if !in_string => depth += 1,
                    b'}' | b']' if !in_string => {
                        (depth, is_whole) = (depth.saturating_sub(1), depth <= 1)
                    }
                    _ => {}
                }
                false
            })?;
            if bytes.len() == start {
                return Err(Problem::at(
                    number,
                    "this is not JSON: a record is missing beside a comma or bracket",
                ));
            }
            entries.push(Entry {
                number,
                range: start..bytes.len(),
                state: State::Value,
            });
        }
        Ok((!entries.is_empty()).then_some(JsonChunk {
            records: Records {
                bytes,
                entries,
                encoding: Encoding::Json,
            },
            in_array: self.in_array,
        }))
    }
}

impl Chunk for JsonChunk {
    fn size(&self) -> u64 {
        self.records.bytes.len() as u64
    }

    /// After a mistake there is no telling where records start, so it ends the file.
    fn records(&mut self) -> Result<Records, Problem> {
        let mut records = std::mem::take(&mut self.records);
        for entry in &mut records.entries {
            entry.state = state_of_json(&records.bytes[entry.range.clone()]);
            if let State::Malformed(_) = entry.state {
                return Err(Problem::at(
                    entry.number,
                    "the record that starts here is not a valid JSON object or array in UTF-8",
                ));
            }
        }
        Ok(records)
    }

    fn render(&self, results: Results) -> Result<Output, Problem> {
        let (Records { bytes, entries, .. }, mut out) = (results.0, Vec::new());
        for record in results.kept() {
            out.extend((self.in_array && !out.is_empty()).then_some(b','));
            let previous_end = record
                .index
                .checked_sub(1)
                .map_or(0, |at| entries[at].range.end);
            out.extend_from_slice(&bytes[previous_end..record.entry.range.start]);
            out.extend_from_slice(json_of(&record)?);
        }
        Ok(Output::Bytes(out))
    }

    fn export(&self, results: Results) -> Result<Output, Problem> {
        let mut out = Vec::new();
        for record in results.kept() {
            out.extend(
                json_of(&record)?
                    .split(|byte| b"\r\n".contains(byte))
                    .flat_map(<[u8]>::trim_ascii),
            );
            out.push(b'\n');
        }
        Ok(Output::Bytes(out))
    }
}
