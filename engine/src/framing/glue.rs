//! AWS Glue's framing: a version byte, a compression byte, and the UUID of a schema version.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::bufread::ZlibDecoder;
use flate2::write::ZlibEncoder;

use super::{Codec, Frame, MessageChoice};
use crate::schema::SchemaId;
use crate::walk::{WalkError, WalkResult};

const VERSION: u8 = 3;
const UNCOMPRESSED: u8 = 0;
const COMPRESSED: u8 = 5;
const MAX_INFLATED_BYTES: usize = 32 << 20;
const NOT_ZLIB: WalkError =
    WalkError::Malformed("its body is not the zlib that its prefix announces");

static ZLIB: Codec = Codec {
    decompress,
    compress,
};

pub(super) fn read<'a>(bytes: &[u8]) -> Option<Frame<'a>> {
    let (codec, rest) = match bytes {
        [VERSION, UNCOMPRESSED, rest @ ..] => (None, rest),
        [VERSION, COMPRESSED, rest @ ..] => (Some(&ZLIB), rest),
        _ => return None,
    };
    let (&id, body) = rest.split_first_chunk()?;
    let body = bytes.len() - body.len();
    Some(Frame {
        bytes_have_length: true,
        codec,
        ..Frame::new(SchemaId::Glue(id), body, MessageChoice::GlueIndex)
    })
}

fn decompress(body: &[u8], into: &mut Vec<u8>) -> WalkResult {
    let mut decoder = ZlibDecoder::new(body);
    let mut limited = decoder.by_ref().take(MAX_INFLATED_BYTES as u64 + 1);
    if limited.read_to_end(into).or(Err(NOT_ZLIB))? > MAX_INFLATED_BYTES {
        return Err(WalkError::Malformed(
            "its zlib body inflates to more than 32 MiB",
        ));
    }
    // Consumers ignore what follows the stream, but the broker would keep it.
    if !decoder.into_inner().is_empty() {
        return Err(WalkError::Malformed("it goes on after its zlib body"));
    }
    Ok(())
}

fn compress(body: &[u8], into: &mut Vec<u8>) -> WalkResult {
    if body.len() > MAX_INFLATED_BYTES {
        // It could never be inflated again to open its envelopes.
        return Err(WalkError::Malformed("its zlib body would grow past 32 MiB"));
    }
    let mut encoder = ZlibEncoder::new(into, Compression::default());
    let written = encoder.write_all(body).and_then(|()| encoder.try_finish());
    written.or(Err(WalkError::Malformed("its body cannot be compressed")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_survives_and_no_cut_or_lengthened_one_is_taken_for_whole() {
        let mut random = fastrand::Rng::with_seed(11);
        for _ in 0..40 {
            let body: Vec<u8> = (0..random.usize(..200)).map(|_| random.u8(..8)).collect();
            let (mut packed, mut unpacked) = (Vec::new(), Vec::new());
            assert!(compress(&body, &mut packed).is_ok());
            assert!(decompress(&packed, &mut unpacked).is_ok() && unpacked == body);
            for end in 0..packed.len() {
                assert!(decompress(&packed[..end], &mut unpacked).is_err(), "{end}");
            }
            packed.push(0);
            assert!(decompress(&packed, &mut unpacked).is_err());
        }
    }
}
