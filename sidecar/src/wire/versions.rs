//! ApiVersions: clients are offered only what both the broker and the proxy can read.

use std::ops::RangeInclusive;

use super::api::{API_VERSIONS, Head, newest_version};
use super::{Patch, Reader, WireError, Writer, code, push_bounded};

/// The versions of each request that a broker takes.
#[derive(Debug, Default)]
pub struct Versions(Vec<(i16, RangeInclusive<i16>)>);

impl Versions {
    /// The newest of `wanted` that the broker takes.
    pub fn choose(&self, key: i16, wanted: RangeInclusive<i16>) -> Option<i16> {
        let (_, offered) = self.0.iter().find(|(listed, _)| *listed == key)?;
        wanted.rev().find(|version| offered.contains(version))
    }
}

/// Narrows a broker's response. Oldest versions stay: librdkafka stops compressing unless Produce
/// starts at 0. A refusal is left alone, and gives `None`.
pub fn narrow(
    head: Head,
    response: &[u8],
    patch: &mut Patch,
) -> Result<Option<Versions>, WireError> {
    let mut reader = head.open_response(response)?;
    if reader.i16()? != code::NONE {
        return Ok(None);
    }
    let count = reader.locate(Reader::count)?;
    let mut kept = Vec::new();
    for _ in 0..count.value {
        let start = reader.position();
        let (key, oldest, newest) = (reader.i16()?, reader.i16()?, reader.locate(Reader::i16)?);
        reader.skip_tags()?;
        match newest_version(key).filter(|&ours| ours >= oldest) {
            Some(ours) => {
                if ours < newest.value {
                    patch.replace(newest.range, ours.to_be_bytes().into());
                }
                push_bounded(&mut kept, (key, oldest..=newest.value.min(ours)))?;
            }
            None => patch.remove(start..reader.position()),
        }
    }
    patch.replace(count.range, head.writer().count(kept.len()).finish());
    Ok(Some(Versions(kept)))
}

/// The name of the client's library, if this is a request that gives it.
pub fn software(head: Head, request: &[u8]) -> Option<&str> {
    (head.key == API_VERSIONS && head.version >= 3).then_some(())?;
    head.open_request(request).ok()?.1.string().ok()
}

/// The answer to an ApiVersions request that is too new, in the layout of version 0.
pub fn refusal(head: Head) -> Vec<u8> {
    let newest = newest_version(API_VERSIONS).unwrap_or(0);
    let mut writer = Writer::new(false);
    writer.i32(head.correlation).i16(code::UNSUPPORTED_VERSION);
    writer
        .count(1)
        .i16(API_VERSIONS)
        .i16(0)
        .i16(newest)
        .finish()
}
