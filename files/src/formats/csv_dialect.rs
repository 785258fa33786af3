//! Cuts CSV into cells, and works out a file's delimiter and header from its start.

use std::ops::Range;

use csv_core::{ReadFieldResult, ReaderBuilder};
use topicveil_detect::Detectors;
use topicveil_rules::Detector;

use crate::error::Problem;
use crate::header_doubt::is_like_records;
use crate::input::as_text;

const DELIMITERS: [u8; 4] = *b",;\t|";
const SAMPLE_ROWS: usize = 200;
const MAX_TITLE_ROWS: usize = 20;

/// What the user has said of a CSV file. The rest is worked out.
#[derive(Clone, Copy, Default)]
pub struct Dialect {
    pub delimiter: Option<u8>,
    pub header_line: Option<u64>,
    /// Every row is a record, and the columns are `column1`, `column2` and so on.
    pub has_no_header: bool,
}

pub(super) struct Cell {
    /// As it is written, without the spaces around it.
    pub range: Range<usize>,
    /// In [`Rows::texts`].
    pub text: Range<usize>,
}

pub(super) struct Row {
    pub line: u64,
    /// From the end of the row before, so with the line ends between them.
    pub range: Range<usize>,
    pub cells: Vec<Cell>,
    /// A quote is not closed, or text follows it.
    pub is_misquoted: bool,
}

pub(super) struct Rows {
    pub rows: Vec<Row>,
    pub texts: Vec<u8>,
    /// The line on which the last row ends.
    pub last_line: u64,
}

impl Row {
    pub fn filled(&self) -> usize {
        self.cells
            .iter()
            .filter(|cell| !cell.text.is_empty())
            .count()
    }
}

fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}

fn lines_in(bytes: &[u8], range: Range<usize>) -> u64 {
    let ends = memchr::memchr2_iter(b'\n', b'\r', &bytes[range.clone()]);
    ends.filter(|at| !bytes[range.start + at..].starts_with(b"\r\n"))
        .count() as u64
}

/// The complete rows in `bytes`, which start on `line`.
pub(super) fn split(bytes: &[u8], delimiter: u8, line: u64, is_end: bool) -> Rows {
    let mut reader = ReaderBuilder::new().delimiter(delimiter).build();
    let mut found = Rows {
        rows: Vec::new(),
        texts: vec![0; bytes.len() + 1],
        last_line: line,
    };
    let (mut read, mut written, mut cell_start, mut text_start) = (0, 0, 0, 0);
    let (mut cells, mut is_misquoted, mut row_start) = (Vec::<Cell>::new(), false, 0);
    while read < bytes.len() || is_end {
        // Spaces before a cell must not hide its opening quote. A row's first cell also follows
        // what is left of the line end.
        let is_padding = |byte: &&u8| **byte == b' ' || (cells.is_empty() && is_line_end(byte));
        let spaces = bytes[read..].iter().take_while(is_padding).count();
        if read == cell_start && bytes.get(read + spaces) == Some(&b'"') {
            read += spaces;
        }
        let (result, taken, given) = reader.read_field(&bytes[read..], &mut found.texts[written..]);
        (read, written) = (read + taken, written + given);
        let record_end = match result {
            ReadFieldResult::Field { record_end } => record_end,
            ReadFieldResult::InputEmpty => continue,
            _ => break,
        };
        let end = read - usize::from(taken > 0);
        let range = trimmed(bytes, cell_start..end);
        let mut text = trimmed(&found.texts, text_start..written);
        if let [b'"', inner @ ..] = &bytes[range.clone()] {
            let padding = end - range.end;
            text = text_start..written.saturating_sub(padding).max(text_start);
            let quotes = memchr::memchr_iter(b'"', &found.texts[text.clone()]).count();
            is_misquoted |= !inner.ends_with(b"\"") || inner.len() != text.len() + quotes + 1;
        }
        cells.push(Cell { range, text });
        (cell_start, text_start) = (read, written);
        if record_end {
            let first = row_start
                + bytes[row_start..end]
                    .iter()
                    .take_while(|it| is_line_end(it))
                    .count();
            let line = found.last_line + lines_in(bytes, row_start..first);
            found.last_line = line + lines_in(bytes, first..end);
            found.rows.push(Row {
                line,
                range: row_start..end,
                cells: std::mem::take(&mut cells),
                is_misquoted,
            });
            (row_start, is_misquoted) = (end, false);
        }
    }
    found
}

fn trimmed(bytes: &[u8], range: Range<usize>) -> Range<usize> {
    let start = range.end - bytes[range.clone()].trim_ascii_start().len();
    start..start + bytes[start..range.end].trim_ascii_end().len()
}

/// The number of cells that most rows have, after how many have it.
pub(super) fn usual_width(rows: &[Row]) -> (usize, usize) {
    let widths = || {
        rows.iter()
            .take(SAMPLE_ROWS)
            .filter(|row| !row.is_misquoted)
            .map(|row| row.cells.len())
    };
    widths()
        .map(|width| (widths().filter(|&it| it == width).count(), width))
        .max()
        .unwrap_or((0, 0))
}

impl Dialect {
    pub(super) fn delimiter_of(self, start: &[u8], is_end: bool) -> Result<u8, Problem> {
        if let (Some(delimiter), _) | (_, &[b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..]) =
            (self.delimiter, start)
        {
            return Ok(delimiter);
        }
        let score = |delimiter| {
            let mut rows = split(start, delimiter, 1, is_end).rows;
            let all = rows.len().min(SAMPLE_ROWS + MAX_TITLE_ROWS);
            rows.retain(|row| row.cells.len() > 1);
            // Titles have no delimiter, but neither have most rows of a file with one column.
            let (count, width) = usual_width(&rows);
            (count > 0
                && (count > 1 || all < 3)
                && all.saturating_sub(rows.len()) <= MAX_TITLE_ROWS)
                .then_some((count, width))
        };
        let mut scores = DELIMITERS.map(|delimiter| (score(delimiter), delimiter));
        scores.sort_unstable();
        match scores {
            [.., (None, _)] => Ok(b','),
            [.., (second, one), (best, other)] if second == best => Err(Problem::new(format!(
                "its cells could be separated by {:?} or by {:?}: pass --delimiter",
                char::from(one),
                char::from(other)
            ))),
            [.., (_, delimiter)] => Ok(delimiter),
        }
    }

    /// The index of the header: the first row that names every column.
    pub(super) fn header_of(
        self,
        Rows { rows, texts, .. }: &Rows,
        names: &[&str],
    ) -> Result<Option<usize>, Problem> {
        if self.has_no_header {
            return Ok(None);
        }
        if let Some(line) = self.header_line {
            let found = rows.iter().position(|row| row.line == line);
            return found.map(Some).ok_or_else(|| {
                Problem::at(line, "no row starts on this line: check --header-line")
            });
        }
        let widest = rows
            .iter()
            .take(SAMPLE_ROWS)
            .map(Row::filled)
            .max()
            .unwrap_or(0);
        let width = usual_width(rows).1;
        // A title fills one cell, a note such as `Exported, May` two, and an index has no name.
        let is_header = |row: &Row| {
            row.filled() > 0
                && row.filled() + usize::from(row.cells[0].text.is_empty())
                    >= widest.min(width).min(3)
        };
        let Some(header) = rows.iter().position(is_header) else {
            return Ok(None);
        };

        let has_name = |row: &Row| {
            let mut cells = row
                .cells
                .iter()
                .map(|cell| texts[cell.text.clone()].trim_ascii());
            cells.any(|text| {
                names
                    .iter()
                    .any(|name| text.eq_ignore_ascii_case(name.as_bytes()))
            })
        };
        let named = rows[header..]
            .iter()
            .take(MAX_TITLE_ROWS)
            .find(|row| has_name(row));
        if let Some(row) = named.filter(|row| row.line != rows[header].line) {
            return Err(Problem::at(
                row.line,
                format!(
                    "this or line {} could be the header: pass --header-line",
                    rows[header].line
                ),
            ));
        }

        // These rows are copied as they are, so they must not be records. A title may well hold an
        // address or another of the later kinds.
        let kinds: Vec<_> = Detector::ORIGINAL
            .iter()
            .copied()
            .filter(|&it| it != Detector::Person)
            .collect();
        let (detectors, mut spans) = (Detectors::new(&kinds), Vec::new());
        for (index, row) in rows[..=header].iter().enumerate() {
            for cell in &row.cells {
                detectors.find(
                    as_text(&texts[cell.text.clone()], row.line)?.as_bytes(),
                    None,
                    &mut spans,
                );
                if !spans.is_empty() || index > MAX_TITLE_ROWS {
                    return Err(looks_like_data(row));
                }
            }
        }
        if named.is_none() && is_like_the_rest(&rows[header..], texts) {
            return Err(looks_like_data(&rows[header]));
        }
        Ok(Some(header))
    }
}

fn looks_like_data(row: &Row) -> Problem {
    Problem::at(
        row.line,
        "this looks like data, but stands where a title or the header should: pass --no-header if the file has no row of column names, or else --header-line",
    )
}

fn is_like_the_rest(rows: &[Row], texts: &[u8]) -> bool {
    let cells = |row: &Row| row.cells.iter().map(|it| &texts[it.text.clone()]).collect();
    let rows: Vec<Vec<_>> = rows.iter().take(SAMPLE_ROWS).map(cells).collect();
    rows.split_first()
        .is_some_and(|(first, rest)| is_like_records(first, rest))
}
