//! Reads the files that users name.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde::de::IgnoredAny;

/// Of a record, a schema or a file of tests.
const MAX_BYTES: u64 = 4 << 20;
const BYTE_ORDER_MARK: &str = "\u{feff}";

#[derive(Debug, thiserror::Error)]
#[error("{place}: {problem}")]
pub struct InputError {
    place: String,
    problem: String,
}

impl InputError {
    pub(crate) fn new(place: impl Display, problem: impl Display) -> Self {
        Self {
            place: place.to_string(),
            problem: problem.to_string(),
        }
    }
}

fn read_limited(reader: io::Result<impl Read>, name: &Path) -> Result<Vec<u8>, InputError> {
    let mut bytes = Vec::new();
    let read = reader.and_then(|it| it.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    match read.map_err(|error| InputError::new(name.display(), error))? as u64 {
        0..=MAX_BYTES => Ok(bytes),
        _ => {
            let problem = format!("larger than the limit of {} MiB", MAX_BYTES >> 20);
            Err(InputError::new(name.display(), problem))
        }
    }
}

pub(crate) fn read_bytes(path: &Path) -> Result<Vec<u8>, InputError> {
    read_limited(File::open(path), path)
}

pub(crate) fn read_text(path: &Path) -> Result<String, InputError> {
    let text = String::from_utf8(read_bytes(path)?)
        .map_err(|_| InputError::new(path.display(), "not UTF-8: save it as that"))?;
    Ok(text.trim_start_matches(BYTE_ORDER_MARK).into())
}

/// A record's value from JSON text, a file, or `-` for standard input. Text loses what an editor
/// adds around it. Anything else is taken byte for byte.
pub fn read_record(argument: &str) -> Result<Vec<u8>, InputError> {
    let path = Path::new(argument);
    let bytes = match argument.trim_start() {
        "-" => read_limited(Ok(io::stdin()), path)?,
        json if json.starts_with(['{', '[']) => return Ok(json.into()),
        _ => read_bytes(path)?,
    };
    if bytes.is_empty() {
        return Err(InputError::new(
            argument,
            "it is empty: for a tombstone, give only --key",
        ));
    }
    if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") {
        return Err(InputError::new(argument, "it is UTF-16: save it as UTF-8"));
    }
    let is_binary = |it: char| it.is_control() && !it.is_whitespace();
    let Some(text) = str::from_utf8(&bytes)
        .ok()
        .filter(|it| !it.contains(is_binary))
    else {
        return Ok(bytes);
    };
    let text = text.trim_start_matches(BYTE_ORDER_MARK);
    let values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    if text.trim_start().starts_with('{') && values.take(2).flatten().count() == 2 {
        let problem =
            "it holds several records: give one, as with `head -1 FILE | topicveil explain ... -`";
        return Err(InputError::new(argument, problem));
    }
    Ok(text.trim_end_matches(['\r', '\n']).into())
}
