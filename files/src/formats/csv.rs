//! CSV. Only the cells that change are written anew.

use std::io::Read;
use std::sync::Arc;

use topicveil_engine::{Schema, push_cell, split_cells};

use super::csv_dialect::{Dialect, Row, Rows, split, usual_width};
use crate::chunk::{ByteSink, Chunk, Entry, Kept, Output, Records, Results, Source, State};
use crate::error::Problem;
use crate::input::{BUFFER_BYTES, MAX_RECORD_BYTES, as_text};
use crate::partitions::Partition;
use crate::{Input, Malformed};

struct Header {
    delimiter: u8,
    /// As the header has them.
    columns: Vec<String>,
    /// The columns that follow them, which are not in the file.
    partitions: Vec<Partition>,
    schema: Arc<Schema>,
    /// More than there are columns if every row ends in a delimiter.
    most_cells: usize,
}

impl Header {
    fn names(&self) -> impl Iterator<Item = &String> {
        self.columns
            .iter()
            .chain(self.partitions.iter().map(|it| &it.0))
    }
}

struct CsvChunk {
    header: Arc<Header>,
    bytes: Vec<u8>,
    rows: Rows,
}

struct ChunkReader {
    input: Input,
    unread: Vec<u8>,
    line: u64,
    is_end: bool,
}

impl ChunkReader {
    /// Doubles what is held, so that a long row is split only a few times.
    fn fill(&mut self) -> Result<(), Problem> {
        if self.unread.len() > MAX_RECORD_BYTES {
            return Err(Problem::at(
                self.line,
                format!(
                    "a row is larger than {} MiB: look for a quote that is not closed",
                    MAX_RECORD_BYTES >> 20
                ),
            ));
        }
        let wanted = BUFFER_BYTES.max(self.unread.len());
        self.is_end = (&mut self.input.reader)
            .take(wanted as u64)
            .read_to_end(&mut self.unread)?
            < wanted;
        Ok(())
    }

    fn next(&mut self, header: &Arc<Header>) -> Result<Option<CsvChunk>, Problem> {
        loop {
            let rows = split(&self.unread, header.delimiter, self.line, self.is_end);
            let end = if self.is_end {
                self.unread.len()
            } else {
                rows.rows.last().map_or(0, |row| row.range.end)
            };
            if end > 0 {
                self.line = rows.last_line;
                let bytes = self.unread.drain(..end).collect();
                return Ok(Some(CsvChunk {
                    header: header.clone(),
                    bytes,
                    rows,
                }));
            }
            if self.is_end {
                return Ok(None);
            }
            self.fill()?;
        }
    }
}

pub(super) fn open(mut input: Input, dialect: Dialect, names: &[&str]) -> Result<Source, Problem> {
    let mut head = input.take_mark()?.to_vec();
    let mut reader = ChunkReader {
        input,
        unread: Vec::new(),
        line: 1,
        is_end: false,
    };
    reader.fill()?;
    if let Some(nul) = memchr::memchr(0, &reader.unread) {
        let line = memchr::memchr_iter(b'\n', &reader.unread[..nul]).count() as u64 + 1;
        as_text(&reader.unread[..=nul], line)?;
    }
    let delimiter = dialect.delimiter_of(&reader.unread, reader.is_end)?;
    let start = split(&reader.unread, delimiter, 1, reader.is_end);
    let (mut columns, mut warnings, mut most_cells) = (Vec::new(), Vec::new(), 0);
    match dialect.header_of(&start, names)? {
        None if dialect.has_no_header => {
            most_cells = usual_width(&start.rows).1;
            if most_cells == 0 && !reader.is_end {
                return Err(Problem::new("there is no whole row in its first 256 KiB"));
            }
            let has_hint = reader
                .unread
                .starts_with(&[b"sep=", &[delimiter][..]].concat());
            if let Some(hint) = start.rows.first().filter(|_| has_hint) {
                head.extend(reader.unread.drain(..hint.range.end));
            }
            let mut rows = start.rows.iter().skip(has_hint.into());
            if let Some(row) = rows.next().filter(|it| it.cells.len() < most_cells) {
                warnings.push(format!(
                    "line {} has fewer cells than the rest, as a title would, and is read as a record",
                    row.line
                ));
            }
            columns.extend((1..=most_cells).map(|number| format!("column{number}")));
        }
        Some(index) => {
            let header = &start.rows[index];
            check_quotes(&start.rows[..=index])?;
            let below = start.rows[index + 1..]
                .iter()
                .filter(|row| row.filled() > 0);
            let fewest = below
                .clone()
                .map(|row| row.cells.len())
                .min()
                .filter(|_| below.count() > 1);
            most_cells = header.cells.len().max(fewest.unwrap_or(0));
            for cell in &header.cells {
                columns.push(as_text(&start.texts[cell.text.clone()], header.line)?.to_owned());
            }
            if start.rows[..index].iter().any(|row| row.filled() > 0) {
                warnings.push(format!(
                    "line {} is taken for the header, and what is above it is not inspected",
                    header.line
                ));
            }
            reader.line = split(&reader.unread[..header.range.end], delimiter, 1, true).last_line;
            head.extend(reader.unread.drain(..header.range.end));
        }
        None if reader.is_end => head.append(&mut reader.unread),
        None => return Err(Problem::new("there is no header in its first 256 KiB")),
    }
    let mut partitions = reader.input.partitions.clone();
    partitions.retain(|(name, _)| {
        !columns
            .iter()
            .any(|it| it.trim().eq_ignore_ascii_case(name))
    });
    let paths: Vec<_> = columns
        .iter()
        .chain(partitions.iter().map(|it| &it.0))
        .map(|column| path(column, names))
        .collect::<Result<_, _>>()?;
    let is_guessed = !dialect.has_no_header && dialect.header_line.is_none() && !columns.is_empty();
    let is_named = paths
        .iter()
        .flatten()
        .any(|it| names.contains(&it.as_str()));
    let hint = (is_guessed && !names.is_empty() && !is_named).then(|| {
        "its header has none of the columns that are asked for, and is left as it is: pass --no-header if that row is a record".into()
    });
    let header = Arc::new(Header {
        delimiter,
        columns,
        partitions,
        schema: Arc::new(Schema::of_cells(&paths)),
        most_cells,
    });
    let source = Source::new(
        move || reader.next(&header),
        ByteSink {
            head,
            ..ByteSink::default()
        },
    );
    Ok(Source {
        warnings,
        hint,
        ..source
    })
}

/// A column under the name that rules give it, whatever its case. `a.b` is `b` inside `a`.
fn path(column: &str, names: &[&str]) -> Result<Vec<String>, Problem> {
    let lower = column.trim().to_lowercase();
    match (
        &names
            .iter()
            .filter(|name| name.to_lowercase() == lower)
            .collect::<Vec<_>>()[..],
        column.split_once('.'),
    ) {
        ([name], _) => Ok(vec![(**name).into()]),
        ([one, other, ..], _) => Err(Problem::new(format!(
            "{one:?} and {other:?} both name one of its columns: spell them alike"
        ))),
        ([], Some((outer, inner))) if !outer.is_empty() && column.matches('.').count() < 32 => {
            Ok([path(outer, names)?, path(inner, names)?].concat())
        }
        _ => Ok(vec![column.into()]),
    }
}

/// A stray quote can swallow the rows after it into one cell that no rule covers.
fn check_quotes(rows: &[Row]) -> Result<(), Problem> {
    match rows.iter().find(|row| row.is_misquoted) {
        Some(row) => Err(Problem::at(
            row.line,
            "a quoted cell is not closed, or text follows its closing quote: write each quote inside a cell twice",
        )),
        None => Ok(()),
    }
}

pub(crate) fn write_cell(text: &[u8], delimiter: u8, must_quote: bool, out: &mut Vec<u8>) {
    if !must_quote
        && text.trim_ascii() == text
        && !text
            .iter()
            .any(|&byte| byte == delimiter || b"\"\r\n".contains(&byte))
    {
        return out.extend_from_slice(text);
    }
    out.push(b'"');
    out.extend(
        text.iter()
            .flat_map(|&byte| std::iter::repeat_n(byte, 1 + usize::from(byte == b'"'))),
    );
    out.push(b'"');
}

impl CsvChunk {
    fn cells<'a>(&self, record: &Kept<'a>) -> Result<Vec<Option<&'a [u8]>>, Problem> {
        split_cells(record.bytes)
            .filter(|cells| cells.len() == self.header.names().count())
            .ok_or_else(|| record.unwritable())
    }
}

impl Chunk for CsvChunk {
    fn size(&self) -> u64 {
        self.bytes.len() as u64
    }

    fn records(&mut self) -> Result<Records, Problem> {
        check_quotes(&self.rows.rows)?;
        let width = self.header.columns.len();
        let (mut bytes, mut entries) = (Vec::with_capacity(self.bytes.len()), Vec::new());
        for row in &self.rows.rows {
            as_text(&self.bytes[row.range.clone()], row.line)?;
            let state = match row.cells.iter().rposition(|cell| !cell.text.is_empty()) {
                None => State::Empty,
                // An unquoted delimiter moves cells to the next column, even if the last one is empty.
                Some(last)
                    if last >= width
                        || (last + 1 == width && row.cells.len() > self.header.most_cells) =>
                {
                    State::Malformed(Malformed::ExtraCells)
                }
                Some(_) => State::Value,
            };
            let start = bytes.len();
            for at in 0..width {
                let cell = row.cells.get(at).filter(|cell| !cell.text.is_empty());
                push_cell(cell.map(|it| &self.rows.texts[it.text.clone()]), &mut bytes);
            }
            for (_, value) in &self.header.partitions {
                push_cell(value.as_deref().map(str::as_bytes), &mut bytes);
            }
            entries.push(Entry {
                number: row.line,
                range: start..bytes.len(),
                state,
            });
        }
        Ok(Records::with_schema(&self.header.schema, bytes, entries))
    }

    fn render(&self, results: Results) -> Result<Output, Problem> {
        let mut out = Vec::with_capacity(self.bytes.len());
        for record in results.kept() {
            let row = &self.rows.rows[record.index];
            let mut copied = row.range.start;
            let cells = if record.is_changed {
                self.cells(&record)?
            } else {
                Vec::new()
            };
            for (cell, text) in row.cells.iter().zip(cells).take(self.header.columns.len()) {
                let Some(text) = text.filter(|text| **text != self.rows.texts[cell.text.clone()])
                else {
                    continue;
                };
                out.extend_from_slice(&self.bytes[copied..cell.range.start]);
                // A row of one empty cell would be a blank line.
                let must_quote = self.bytes[cell.range.start] == b'"'
                    || (text.is_empty() && row.cells.len() == 1);
                write_cell(text, self.header.delimiter, must_quote, &mut out);
                copied = cell.range.end;
            }
            out.extend_from_slice(&self.bytes[copied..row.range.end]);
        }
        out.extend_from_slice(&self.bytes[self.rows.rows.last().map_or(0, |row| row.range.end)..]);
        Ok(Output::Bytes(out))
    }

    fn export(&self, results: Results) -> Result<Output, Problem> {
        let mut out = String::new();
        for record in results.kept() {
            match &record.entry.state {
                State::Empty => continue,
                State::Malformed(cause) => return Err(Problem::at(record.entry.number, cause)),
                State::Value => {}
            }
            let mut object = serde_json::Map::new();
            for (name, text) in self
                .header
                .names()
                .zip(self.cells(&record)?)
                .filter(|(name, text)| !name.is_empty() || text.is_some())
            {
                if object
                    .insert(name.clone(), text.map(String::from_utf8_lossy).into())
                    .is_some()
                {
                    return Err(Problem::new("two of its columns have one name: rename one"));
                }
            }
            out += &format!("{}\n", serde_json::Value::Object(object));
        }
        Ok(Output::Bytes(out.into()))
    }
}
