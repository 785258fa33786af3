//! gzip and zstd around a whole file.

use std::io::{self, BufRead, Read, Write};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;

/// A zstd frame makes its reader keep this much of the past: 128 MiB, as `zstd --ultra -22` needs.
const MAX_WINDOW_LOG: u32 = 27;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Compression {
    Gzip,
    Zstd,
}

impl Compression {
    pub fn of_start(start: &[u8]) -> Option<Self> {
        match start {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            // pzstd begins with a skippable frame.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            _ => None,
        }
    }

    pub fn of_path(path: &Path) -> Option<Self> {
        match &*path.extension()?.to_str()?.to_ascii_lowercase() {
            "gz" | "gzip" => Some(Self::Gzip),
            "zst" | "zstd" => Some(Self::Zstd),
            _ => None,
        }
    }

    /// Reads all members or frames.
    pub fn reader(self, packed: impl BufRead + Send + 'static) -> io::Result<impl Read + Send> {
        let decoder: Box<dyn Read + Send> = match self {
            Self::Gzip => Box::new(MultiGzDecoder::new(packed)),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(packed)?;
                decoder.window_log_max(MAX_WINDOW_LOG)?;
                Box::new(decoder)
            }
        };
        Ok(Decompressor {
            compression: self,
            decoder,
            failure: None,
        })
    }
}

/// A file's name without `.gz` or `.zst`.
pub(crate) fn plain_name(path: &Path) -> &Path {
    match Compression::of_path(path) {
        Some(_) => path.file_stem().map_or(path, Path::new),
        None => path,
    }
}

struct Decompressor {
    compression: Compression,
    decoder: Box<dyn Read + Send>,
    /// After an error a decoder may report the end, which must not pass for the end of the file.
    failure: Option<String>,
}

impl Read for Decompressor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let failure = match &self.failure {
            Some(failure) => failure,
            None => match self.decoder.read(buffer) {
                Err(error) if error.kind() != io::ErrorKind::Interrupted => {
                    self.failure.insert(explain(self.compression, &error))
                }
                read => return read,
            },
        };
        Err(io::Error::new(io::ErrorKind::InvalidData, failure.clone()))
    }
}

fn explain(compression: Compression, error: &io::Error) -> String {
    let name = match compression {
        Compression::Gzip => "gzip",
        Compression::Zstd => "zstd",
    };
    match error.kind() {
        io::ErrorKind::UnexpectedEof => format!("its {name} stream is cut short: copy it again"),
        _ if error.to_string().contains("too much memory") => format!(
            "its zstd window is over {} MiB: compress it again without --long",
            1 << (MAX_WINDOW_LOG - 20)
        ),
        _ => format!("its {name} stream does not decompress: {error}"),
    }
}

/// Compresses what `write` writes. `failed` tells of an error in the stream's end.
pub(crate) fn write_with<T, E>(
    compression: Option<Compression>,
    out: &mut dyn Write,
    failed: impl Fn(io::Error) -> E,
    write: impl FnOnce(&mut dyn Write) -> Result<T, E>,
) -> Result<T, E> {
    match compression {
        None => write(out),
        Some(Compression::Gzip) => {
            let mut encoder = GzEncoder::new(out, flate2::Compression::default());
            let written = write(&mut encoder)?;
            encoder.finish().map(|_| written).map_err(failed)
        }
        Some(Compression::Zstd) => {
            let mut encoder = zstd::Encoder::new(out, 0).map_err(&failed)?;
            encoder.include_checksum(true).map_err(&failed)?;
            let written = write(&mut encoder)?;
            encoder.finish().map(|_| written).map_err(failed)
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use super::*;

    #[test]
    fn members_are_joined_and_a_cut_inside_one_is_an_error_that_lasts() {
        let mut random = fastrand::Rng::with_seed(18);
        for compression in [Compression::Gzip, Compression::Zstd] {
            let (mut plain, mut packed, mut ends) = (Vec::new(), Vec::new(), Vec::new());
            for _ in 0..3 {
                let part: Vec<_> = (0..200).map(|_| random.u8(b'a'..b'e')).collect();
                write_with(
                    Some(compression),
                    &mut packed,
                    |it| it,
                    |out| out.write_all(&part),
                )
                .unwrap();
                plain.extend(part);
                ends.push((packed.len(), plain.len()));
            }
            assert_eq!(Compression::of_start(&packed), Some(compression));
            for cut in 1..=packed.len() {
                let mut reader = compression
                    .reader(Cursor::new(packed[..cut].to_vec()))
                    .unwrap();
                let mut read = Vec::new();
                let ending = reader.read_to_end(&mut read);
                match ends.iter().find(|it| it.0 == cut) {
                    Some(&(_, length)) => assert!(ending.is_ok() && read == plain[..length]),
                    None => assert!(ending.is_err() && reader.read(&mut [0]).is_err(), "{cut}"),
                }
            }
        }
    }
}
