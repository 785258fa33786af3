//! Kafka's codecs, with a cap on what they may produce.

use std::io::{self, Read, Write};

use lz4_flex::frame::{BlockMode, BlockSize, FrameDecoder, FrameEncoder, FrameInfo};
use zstd::zstd_safe::{self, CCtx, DCtx, zstd_sys::ZSTD_ErrorCode};

use super::{Reader, Spares};

/// The magic number, the version and the oldest compatible version.
const XERIAL_HEADER: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
const XERIAL_MAGIC_SIZE: usize = 8;
const XERIAL_BLOCK_SIZE: usize = 32 << 10;
/// The fastest level that builds its own Huffman tables, without which base64 does not shrink.
const GZIP_LEVEL: u32 = 2;
const ZSTD_LEVEL: i32 = 1;
/// zstd's functions return an error's number negated.
const ZSTD_BUFFER_TOO_SMALL: zstd_safe::ErrorCode =
    (ZSTD_ErrorCode::ZSTD_error_dstSize_tooSmall as usize).wrapping_neg();

/// To set one up takes longer than to compress a small batch. Each holds under 2 MiB.
static ZSTD_COMPRESSORS: Spares<CCtx> = Spares::new();
static ZSTD_DECOMPRESSORS: Spares<DCtx> = Spares::new();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CompressionError {
    TooLarge,
    Corrupt,
}

impl From<io::Error> for CompressionError {
    fn from(_: io::Error) -> Self {
        Self::Corrupt
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    None,
    Gzip,
    /// As librdkafka writes it.
    RawSnappy,
    /// As Java writes it.
    XerialSnappy,
    Lz4,
    Zstd,
}

impl Codec {
    pub fn identify(bits: u8, body: &[u8]) -> Option<Self> {
        Some(match bits {
            0 => Self::None,
            1 => Self::Gzip,
            2 if body.starts_with(&XERIAL_HEADER[..XERIAL_MAGIC_SIZE]) => Self::XerialSnappy,
            2 => Self::RawSnappy,
            3 => Self::Lz4,
            4 => Self::Zstd,
            _ => return None,
        })
    }

    pub fn bits(self) -> u8 {
        match self {
            Self::None => 0,
            Self::Gzip => 1,
            Self::RawSnappy | Self::XerialSnappy => 2,
            Self::Lz4 => 3,
            Self::Zstd => 4,
        }
    }

    pub fn decompress<'a>(
        self,
        body: &'a [u8],
        buffer: &'a mut Vec<u8>,
        limit: usize,
    ) -> Result<&'a [u8], CompressionError> {
        buffer.clear();
        let past_limit = limit as u64 + 1;
        let mut unread: &[u8] = &[];
        match self {
            Self::None if body.len() > limit => return Err(CompressionError::TooLarge),
            Self::None => return Ok(body),
            Self::Gzip => {
                flate2::bufread::MultiGzDecoder::new(body)
                    .take(past_limit)
                    .read_to_end(buffer)?;
            }
            Self::RawSnappy => unsnap(body, buffer, limit)?,
            Self::XerialSnappy => {
                let blocks = body
                    .get(XERIAL_HEADER.len()..)
                    .ok_or(CompressionError::Corrupt)?;
                let mut blocks = Reader::new(blocks, false);
                while !blocks.rest().is_empty() {
                    unsnap(
                        blocks.bytes().map_err(|_| CompressionError::Corrupt)?,
                        buffer,
                        limit,
                    )?;
                }
            }
            Self::Lz4 => {
                unread = body;
                FrameDecoder::new(&mut unread)
                    .take(past_limit)
                    .read_to_end(buffer)?;
            }
            Self::Zstd => {
                // Decoding in one step needs no window, whose size a frame could dictate. Pages
                // that are reserved and never written cost nothing.
                buffer.reserve(limit);
                let decoded = ZSTD_DECOMPRESSORS.with(|it| it.decompress(buffer, body));
                decoded.map_err(|code| match code {
                    ZSTD_BUFFER_TOO_SMALL => CompressionError::TooLarge,
                    _ => CompressionError::Corrupt,
                })?;
            }
        }
        match (buffer.len() > limit, unread) {
            (true, _) => Err(CompressionError::TooLarge),
            (false, []) => Ok(buffer),
            // What follows the frame would be stored without having been inspected.
            (false, _) => Err(CompressionError::Corrupt),
        }
    }

    /// Appends to `out`.
    pub fn compress(self, records: &[u8], out: &mut Vec<u8>) -> Result<(), CompressionError> {
        match self {
            Self::None => out.extend_from_slice(records),
            Self::Gzip => {
                let level = flate2::Compression::new(GZIP_LEVEL);
                let mut encoder = flate2::write::GzEncoder::new(out, level);
                encoder.write_all(records)?;
                encoder.finish()?;
            }
            Self::RawSnappy => snap(records, out)?,
            Self::XerialSnappy => {
                out.extend_from_slice(XERIAL_HEADER);
                for block in records.chunks(XERIAL_BLOCK_SIZE) {
                    let start = out.len();
                    out.extend_from_slice(&[0; 4]);
                    snap(block, out)?;
                    let length = (out.len() - start - 4) as u32;
                    out[start..][..4].copy_from_slice(&length.to_be_bytes());
                }
            }
            Self::Lz4 => {
                // Java reads only independent blocks.
                let frame = FrameInfo::new().block_mode(BlockMode::Independent);
                let frame = frame.block_size(BlockSize::Max64KB);
                let mut encoder = FrameEncoder::with_frame_info(frame, out);
                encoder.write_all(records)?;
                encoder.finish().map_err(io::Error::from)?;
            }
            Self::Zstd => {
                out.reserve(zstd_safe::compress_bound(records.len()));
                let end = out.len() as u64;
                let mut cursor = io::Cursor::new(out);
                cursor.set_position(end);
                let written =
                    ZSTD_COMPRESSORS.with(|it| it.compress(&mut cursor, records, ZSTD_LEVEL));
                written.map_err(|_| CompressionError::Corrupt)?;
            }
        }
        Ok(())
    }
}

fn unsnap(block: &[u8], out: &mut Vec<u8>, limit: usize) -> Result<(), CompressionError> {
    let start = out.len();
    let size = snap::raw::decompress_len(block).map_err(io::Error::from)?;
    if size > limit - start {
        return Err(CompressionError::TooLarge);
    }
    out.resize(start + size, 0);
    snap::raw::Decoder::new()
        .decompress(block, &mut out[start..])
        .map_err(io::Error::from)?;
    Ok(())
}

fn snap(block: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let start = out.len();
    out.resize(start + snap::raw::max_compress_len(block.len()), 0);
    let size = snap::raw::Encoder::new().compress(block, &mut out[start..])?;
    out.truncate(start + size);
    Ok(())
}
