use std::borrow::Cow;
use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};
use serde::de::IgnoredAny;

use crate::input::BYTE_ORDER_MARK;
use crate::{FileError, Input};

/// Reads one record a line, passing over byte-order marks and blank lines.
pub struct JsonLines<'a> {
    input: &'a mut Input,
    buffer: Vec<u8>,
    number: u64,
}

/// A line that is not blank, without its line end or the spaces around it.
pub struct Line<'a> {
    /// Counted from 1, as an editor does.
    pub number: u64,
    pub text: &'a [u8],
}

/// Why a line is no record. It never quotes the line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("the line is not UTF-8 text: decompress the file, or save it as UTF-8")]
    Encoding,
    #[error("lines end in a carriage return alone: save the file with LF or CRLF")]
    LineEnds,
    #[error(
        "a record is spread over several lines: put each on one, as `jq -c` does, or pass --format json"
    )]
    Indented,
    #[error(
        "the line does not open with `{{` or `[`: write one JSON object a line, with no title, or pass --format"
    )]
    NoFields,
    #[error("the line is not valid JSON: {0}")]
    Syntax(String),
    #[error("the row has more cells than the header: quote the cells that hold the delimiter")]
    ExtraCells,
    #[error("{0}")]
    Unreadable(String),
}

impl<'a> JsonLines<'a> {
    pub fn new(input: &'a mut Input) -> Self {
        Self {
            input,
            buffer: Vec::new(),
            number: 0,
        }
    }

    pub fn next_line(&mut self) -> Result<Option<Line<'_>>, FileError> {
        loop {
            self.buffer.clear();
            self.number += 1;
            let has_line = self.input.read_line(self.number, &mut self.buffer);
            if !has_line.map_err(|problem| problem.in_file(&self.input.name))? {
                return Ok(None);
            }
            if !content(&self.buffer).is_empty() {
                return Ok(Some(Line {
                    number: self.number,
                    text: content(&self.buffer),
                }));
            }
        }
    }

    /// Whether the next line is at hand. If not, reading it may wait on a pipe.
    pub fn has_buffered_line(&self) -> bool {
        content_start(self.input.reader.buffer()).contains(&b'\n')
    }
}

/// Files joined with `cat` have a byte-order mark at the start of each part.
fn content_start(line: &[u8]) -> &[u8] {
    line.strip_prefix(BYTE_ORDER_MARK)
        .unwrap_or(line)
        .trim_ascii_start()
}

pub(crate) fn content(line: &[u8]) -> &[u8] {
    content_start(line).trim_ascii_end()
}

/// Python writes `NaN` and `Infinity`, which the engine reads as numbers and serde does not.
pub(crate) fn non_finite_as_null(json: &[u8]) -> Cow<'_, [u8]> {
    static TOKENS: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r#"(?s-u)("(?:[^"\\]|\\.)*")|NaN|-?Infinity"#).ok());
    let mentions = |word: &[u8]| memchr::memmem::find(json, word).is_some();
    match TOKENS
        .as_ref()
        .filter(|_| mentions(b"NaN") || mentions(b"Infinity"))
    {
        Some(tokens) => tokens.replace_all(json, |token: &Captures| {
            token
                .get(1)
                .map_or(&b"null"[..], |string| string.as_bytes())
                .to_vec()
        }),
        None => json.into(),
    }
}

/// Bare strings and numbers are refused too, since every rule with a path would pass them over.
pub(crate) fn check(line: &[u8]) -> Result<(), Malformed> {
    let text = std::str::from_utf8(line).map_err(|_| Malformed::Encoding)?;
    if !text.starts_with(['{', '[']) {
        return Err(Malformed::NoFields);
    }
    serde_json::from_str::<IgnoredAny>(text)
        .or_else(|error| serde_json::from_slice(&non_finite_as_null(line)).or(Err(error)))
        .map(drop)
        .map_err(|error| match text {
            "{" | "[" | "[{" => Malformed::Indented,
            _ if text.contains('\0') => Malformed::Encoding,
            _ if text.contains('\r') => Malformed::LineEnds,
            _ => Malformed::Syntax(error.to_string().replace(" at line 1 column ", " at byte ")),
        })
}

#[cfg(test)]
mod tests {
    use std::io::{Cursor, Read, repeat};

    use super::*;

    fn lines(bytes: impl Into<Vec<u8>>) -> Vec<(u64, Vec<u8>)> {
        let mut input = Input::new("test", Cursor::new(bytes.into()));
        let mut reader = JsonLines::new(&mut input);
        std::iter::from_fn(|| {
            reader
                .next_line()
                .unwrap()
                .map(|l| (l.number, l.text.to_vec()))
        })
        .collect()
    }

    #[test]
    fn records_and_their_numbers_survive_any_mix_of_marks_line_ends_and_blank_lines() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..500 {
            let (mut file, mut expected) = (String::new(), Vec::new());
            for number in 1..=random.u64(..8) {
                let [mark, space, end] = [["", "\u{feff}"], ["", " \t"], ["\n", "\r\n"]]
                    .map(|choices| choices[random.usize(..2)]);
                let record = if random.bool() {
                    format!("{{\"é\":{number}}}")
                } else {
                    "".into()
                };
                file += &format!("{mark}{space}{record}{space}{end}");
                expected.extend((!record.is_empty()).then(|| (number, record.into_bytes())));
            }
            assert_eq!(lines(file.as_str()), expected, "{file:?}");
            assert_eq!(lines(file.trim_end()), expected, "{file:?}");
        }
    }

    #[test]
    fn an_endless_line_is_refused_at_the_limit() {
        let mut input = Input::new("zeros", Cursor::new("{}\n").chain(repeat(b'0')));
        let mut reader = JsonLines::new(&mut input);
        reader.next_line().unwrap();
        let error = reader.next_line().err().unwrap().to_string();
        assert!(
            error.starts_with("zeros:2: the line is longer than 64 MiB"),
            "{error}"
        );
    }

    #[test]
    fn a_malformed_line_is_explained_and_never_quoted() {
        for (line, expected) in [
            (
                &b"{\"secret\":1"[..],
                "EOF while parsing an object at byte 11",
            ),
            (b"{\"a\":secret}", "expected value at byte 6"),
            (b"{} {\"secret\":1}", "trailing characters"),
            (b"{}\r{\"secret\":1}", "carriage return"),
            (b"{\"a\":\"secret\xe9\"}", "UTF-8"),
            (b"{\0\"\0", "UTF-8"),
            (b"\"secret\"", "does not open with"),
            (b"{", "several lines"),
        ] {
            let message = check(line).unwrap_err().to_string();
            assert!(
                message.contains(expected) && !message.contains("secret"),
                "{message}"
            );
        }
    }

    #[test]
    fn deep_nesting_does_not_exhaust_the_stack() {
        assert!(check(&[b'['; 1_000_000]).is_err());
    }
}
