//! The bounds that Kafka Streams appends to a windowed key, in milliseconds since 1970.

use std::ops::Range;

/// Up to the year 2248.
const TIMES: Range<u64> = 0..1 << 43;
/// From 2001 to 2064.
const TIMES_AFTER_TEXT: Range<u64> = 1_000_000_000_000..3_000_000_000_000;

/// The lengths that a key could have without its bounds, shortest first: before a session's end and
/// start, before a changelog's start and sequence number, and before a time window's start.
///
/// Text does not say where it ends, so a number after it must be a recent time to pass for a bound.
pub(crate) fn key_lengths(key: &[u8], is_text: bool) -> impl Iterator<Item = usize> {
    let times = if is_text { TIMES_AFTER_TEXT } else { TIMES };
    let last_time = move |bytes: &[u8]| {
        let (rest, time) = bytes.split_last_chunk()?;
        let time = u64::from_be_bytes(*time);
        (!rest.is_empty() && times.contains(&time)).then_some((rest.len(), time))
    };
    let window = last_time(key);
    let session =
        window.and_then(|(length, start)| last_time(&key[..length]).filter(|it| it.1 >= start));
    let numbered = key
        .split_last_chunk::<4>()
        .and_then(|(rest, _)| last_time(rest));
    session
        .into_iter()
        .chain(numbered)
        .chain(window)
        .map(|(length, _)| length)
}
