//! Knows by their first bytes the files that are no data, or none that can be read.

use std::path::Path;
use std::sync::LazyLock;

use regex::bytes::RegexSet;

use crate::Format;
use crate::compression::plain_name;

/// Enough to know a file by.
pub(crate) const START_BYTES: usize = 8 << 10;

/// SQLite has its schema in the pages after the first.
pub(crate) const DATABASE_START_BYTES: usize = 128 << 10;
pub(crate) const SQLITE: &[u8] = b"SQLite format 3\0";

/// A keyring, an export, a store of people's secrets, an erasure's receipt or a private key. Their
/// JSON may have been through a formatter, so its members can come in any order.
pub(crate) fn is_key_file(start: &[u8]) -> bool {
    const KINDS: [&[&str]; 6] = [
        &[
            r#"\A(\xef\xbb\xbf)?\s*\{\s*"(version|generations|keys|stores)"\s*:"#,
            r#""generations"\s*:\s*\[\s*\{"#,
            r#""material"\s*:\s*\{"#,
        ],
        &[
            r#"\A(\xef\xbb\xbf)?\s*\{\s*("version"\s*:\s*\d+\s*,\s*)?"sealed"\s*:\s*\{\s*"(iterations|salt|ciphertext)"\s*:"#,
        ],
        &[
            r#"\A\s*\{\s*"version"\s*:\s*\d+\s*,\s*"key"\s*:\s*"[^"]*"\s*,\s*"at"\s*:"#,
            r#""people"\s*:\s*\d+\s*,\s*"unknown"\s*:\s*\d+\s*,\s*"secrets"\s*:\s*\["#,
        ],
        &[r"\ASQLite format 3\x00", r"CREATE TABLE secrets \(key TEXT"],
        &[r"\A\s*-----BEGIN [A-Z ]*PRIVATE KEY-----"],
        &[r"\A(#[^\n]*\n)*AGE-SECRET-KEY-1"],
    ];
    static PATTERNS: LazyLock<Vec<RegexSet>> = LazyLock::new(|| {
        let compile = |kind: &&[&str]| RegexSet::new(kind.iter().map(|it| format!("(?-u){it}")));
        KINDS.iter().flat_map(compile).collect()
    });
    PATTERNS.iter().any(|it| it.matches(start).matched_all())
}

/// Whether its extension is one that a key file could have.
pub(crate) fn may_be_key_file(path: &Path) -> bool {
    matches!(Format::of_path(path), None | Some(Format::Json))
}

/// What SQLite keeps beside a store of people's secrets has no mark of its own.
pub(crate) fn has_key_file_name(path: &Path) -> bool {
    let extension = path.extension().and_then(|it| it.to_str());
    matches!(
        extension,
        Some("subjects-journal" | "subjects-wal" | "subjects-shm")
    )
}

const EXCEL: &str = "an Excel workbook: save each sheet as CSV";
const ZIP: &str = "a zip archive: unpack it";
const TAR: &str = "a tar archive: unpack it";
const ORC: &str = "ORC: convert it to Parquet";
const ARROW: &str = "Arrow IPC or Feather: convert it to Parquet";
const BZIP2: &str = "compressed with bzip2: decompress it, or use gzip or zstd";
const XZ: &str = "compressed with xz: decompress it, or use gzip or zstd";
const SNAPPY: &str = "compressed with Snappy: decompress it, or use gzip or zstd";
const LZ4: &str = "compressed with LZ4: decompress it, or use gzip or zstd";

/// What it is and what to do about that, if it is of a kind that is not read.
pub(crate) fn unsupported_kind(path: &Path, start: &[u8]) -> Option<&'static str> {
    let holds = |text: &[u8]| memchr::memmem::find(start, text).is_some();
    let is_binary = holds(b"\0") || str::from_utf8(start).is_err_and(|it| it.error_len().is_some());
    let by_name = unsupported_kind_by_name(path);
    Some(match start {
        [b'O', b'b', b'j', 1, ..] | [b'P', b'A', b'R', b'1', ..] => return None,
        [b'P', b'K', 3, 4, ..] if holds(b"xl/") || by_name == Some(EXCEL) => EXCEL,
        [b'P', b'K', 3, 4, ..] if holds(b"opendocument.spreadsheet") => {
            "an OpenDocument spreadsheet: save each sheet as CSV"
        }
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => ZIP,
        [0xd0, 0xcf, 0x11, 0xe0, ..] => {
            "an old or password-protected Excel or Office file: save each sheet as CSV"
        }
        [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', b'Y', ..] => BZIP2,
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => XZ,
        [0xff, 6, 0, 0, b's', b'N', ..] | [0x82, b'S', b'N', b'A', b'P', ..] => SNAPPY,
        [4, 0x22, 0x4d, 0x18, ..] => LZ4,
        [b'7', b'z', 0xbc, 0xaf, ..] => "a 7-Zip archive: unpack it",
        [b'%', b'P', b'D', b'F', b'-', ..] => "a PDF document: extract its text",
        [0x89, b'H', b'D', b'F', ..] => "HDF5: convert it to Parquet",
        [0x80, 2..=5, ..] => "a Python pickle: convert it to Parquet",
        [b'S', b'E', b'Q', 1..=6, ..] => "a Hadoop SequenceFile: convert it to Parquet",
        [0xff, 0xff, 0xff, 0xff, ..] => ARROW,
        _ if start.starts_with(SQLITE) => "an SQLite database: export its tables as CSV",
        // Text may begin with these letters too, as in `PARENT` and `ORCID`.
        _ if !is_binary => return None,
        [b'P', b'A', b'R', b'E', ..] => {
            "encrypted Parquet: decrypt it with the tool and keys that wrote it"
        }
        [b'O', b'R', b'C', ..] => ORC,
        _ if start.starts_with(b"ARROW1") => ARROW,
        _ if start.get(257..262) == Some(b"ustar") => TAR,
        _ => return by_name,
    })
}

/// For a file whose bytes have not been seen, or have no mark.
pub(crate) fn unsupported_kind_by_name(path: &Path) -> Option<&'static str> {
    let extension = plain_name(path).extension()?.to_str()?;
    Some(match &*extension.to_ascii_lowercase() {
        "xlsx" | "xlsm" | "xlsb" | "xls" => EXCEL,
        "zip" => ZIP,
        "tar" | "tgz" => TAR,
        "orc" => ORC,
        "arrow" | "feather" => ARROW,
        "bz2" => BZIP2,
        "xz" => XZ,
        "snappy" | "sz" => SNAPPY,
        "lz4" => LZ4,
        "deflate" => "compressed with raw deflate: decompress it, or use gzip or zstd",
        "lzo" => "compressed with LZO: decompress it, or use gzip or zstd",
        "br" => "compressed with Brotli: decompress it, or use gzip or zstd",
        "gpg" | "pgp" | "age" => "encrypted with another tool: decrypt it",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_and_headers_that_resemble_other_files_are_data() {
        for text in [
            "PARENT,CHILD\n1,2\n",
            "ORCID,name\n",
            "SEQ,PK\n",
            r#"{"version":1,"generations":3,"material":{"name":"oak"}}"#,
            r#"{"version":1,"sealed":true}"#,
            r#"{"id":1,"generations":[{"material":{}}]}"#,
        ] {
            assert!(!is_key_file(text.as_bytes()), "{text}");
            assert_eq!(unsupported_kind(Path::new("a"), text.as_bytes()), None);
        }
    }
}
