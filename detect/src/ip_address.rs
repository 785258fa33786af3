//! IPv4 and IPv6 addresses that could be somebody's: not loopback, multicast or a netmask.

use std::net::{Ipv4Addr, Ipv6Addr};

use super::evidence::{Evidence, Value};
use super::text::{byte, byte_before, run_end, run_start, starts_cleanly};
use super::{Detector, Found};

const LONGEST_V6: usize = 45;

pub fn find(value: &Value, found: Found) {
    let text = value.text;
    for start in value.digit_runs(4) {
        if let Some(end) = v4_end(value, start) {
            found(start, end);
        }
    }
    let belongs = |b: &u8| b.is_ascii_alphanumeric() || matches!(b, b':' | b'.');
    let mut at = 0;
    while let Some(colon) = memchr::memchr(b':', &text[at..]) {
        let start = run_start(text, at + colon, belongs);
        let after_label = at + colon + 1;
        at = run_end(text, after_label, belongs);
        if let Some((start, end)) =
            v6(text, start, at).or_else(|| v6_after_label(text, start, after_label, at))
        {
            found(start, end);
        }
    }
}

fn v4_end(value: &Value, start: usize) -> Option<usize> {
    let text = value.text;
    let dotted_on =
        byte_before(text, start, 1) == b'.' && byte_before(text, start, 2).is_ascii_alphanumeric();
    if dotted_on || !starts_cleanly(text, start) {
        return None;
    }
    let (mut octets, mut end) = ([0; 4], start);
    for (index, octet) in octets.iter_mut().enumerate() {
        let at = end + usize::from(index > 0);
        end = run_end(text, at, u8::is_ascii_digit);
        if end - at > 3 || (index < 3 && byte(text, end) != b'.') {
            return None;
        }
        *octet = str::from_utf8(text.get(at..end)?).ok()?.parse().ok()?;
    }
    let runs_on = byte(text, end).is_ascii_alphabetic()
        || (byte(text, end) == b'.' && byte(text, end + 1).is_ascii_digit());
    let address = Ipv4Addr::from(octets);
    let somebodys =
        !address.is_loopback() && (1..224).contains(&octets[0]) && octets[1..] != [0, 0, 0];
    (somebodys && !runs_on && !is_a_version(value, octets, start, end)).then_some(end)
}

fn is_a_version(value: &Value, octets: [u8; 4], start: usize, end: usize) -> bool {
    let text = value.text;
    match value.evidence_at(start) {
        Evidence::Names(Detector::IpAddress) => return false,
        Evidence::Version => return true,
        _ => {}
    }
    let has_port = byte(text, end) == b':' && byte(text, end + 1).is_ascii_digit();
    if has_port
        || matches!(octets, [192, 168, ..] | [172, 16..32, ..])
        || text[..start].ends_with(b"//")
    {
        return false;
    }
    let word_start = run_start(text, start.saturating_sub(1), u8::is_ascii_alphabetic);
    let word = &text[word_start..start.saturating_sub(1)];
    // `Chrome/120.0.6099.1`, `libfoo-1.2.3.4` and `foo==1.2.3.4`, but not a path such as `/ban/…`.
    let of_a_product = match byte_before(text, start, 1) {
        b'/' => !word.is_empty() && byte_before(text, word_start, 1) != b'/',
        b'-' | b'_' => !word.is_empty(),
        _ => text[..start].ends_with(b"=="),
    };
    let qualified =
        matches!(byte(text, end), b'-' | b'+') && byte(text, end + 1).is_ascii_alphabetic();
    // Nearly all four-part versions fall in this corner, and one address in five hundred.
    let [a, b, c, _] = octets;
    let small =
        a <= 20 && b <= 30 && c <= 50 && a != 10 && !(a == b && b == c && matches!(a, 1 | 8 | 9));
    let of_a_host = [
        "from", "host", "client", "server", "peer", "src", "dst", "address",
    ]
    .iter()
    .any(|label| word.eq_ignore_ascii_case(label.as_bytes()))
        && !text[end..].starts_with(b" to ");
    let opens_access_log = text[end..].starts_with(b" - ");
    of_a_product || qualified || (small && !of_a_host && !opens_access_log)
}

/// As in `peer:2001:db8::1`. A label that is itself hexadecimal would be part of the address.
fn v6_after_label(text: &[u8], label: usize, start: usize, end: usize) -> Option<(usize, usize)> {
    let is_label = !text[label..start - 1].iter().all(u8::is_ascii_hexdigit);
    v6(text, start, end).filter(|_| is_label)
}

fn v6(text: &[u8], start: usize, end: usize) -> Option<(usize, usize)> {
    let mut typed = text
        .get(start..end)
        .filter(|typed| (7..=LONGEST_V6 + 6).contains(&typed.len()))?;
    while let [rest @ .., b'.'] = typed {
        typed = rest;
    }
    let parse = |typed: &[u8]| str::from_utf8(typed).ok()?.parse::<Ipv6Addr>().ok();
    let address = parse(typed).or_else(|| {
        // What follows the last colon may be a port, or nothing.
        let colon = memchr::memrchr(b':', typed)?;
        let port = &typed[colon + 1..];
        typed = &typed[..colon];
        parse(typed).filter(|_| port.iter().all(u8::is_ascii_digit))
    })?;
    let somebodys = match address.to_ipv4_mapped() {
        Some(v4) => !v4.is_loopback() && !v4.is_unspecified(),
        // Written short, only allocated ranges count, or `dead::beef` and `Face::add` would.
        None if typed.windows(2).any(|pair| pair == b"::") => {
            matches!(address.segments()[0], 0x2000..=0x3FFF | 0xFC00..=0xFEBF)
                && typed.iter().any(u8::is_ascii_digit)
        }
        // Eight pairs are a hardware address or a key's fingerprint.
        None => typed.split(|&b| b == b':').any(|group| group.len() > 2),
    };
    somebodys.then_some((start, start + typed.len()))
}
