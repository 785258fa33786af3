//! Secrets that announce themselves: vendors' tokens, JWTs, private keys and password hashes.

use std::ops::Range;

use super::word::{Word, shape_end, short_run_end};
use crate::text::{byte, byte_before, run_end};

/// Each prefix, and the fewest characters after it.
const PREFIXES: &[(&[&str], usize)] = &[
    // GitHub, GitLab
    (&["ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_"], 36),
    (
        &["glpat-", "gldt-", "glrt-", "gloas-", "glptt-", "glcbt-"],
        20,
    ),
    // Slack
    (
        &[
            "xoxb-", "xoxp-", "xoxa-", "xoxr-", "xoxs-", "xoxe-", "xapp-",
        ],
        20,
    ),
    (&["hooks.slack.com/services/"], 40),
    // Stripe, Square, Shopify
    (
        &["sk_live_", "sk_test_", "rk_live_", "rk_test_", "whsec_"],
        24,
    ),
    (&["sq0atp-", "sq0csp-"], 22),
    (&["shpat_", "shpca_", "shppa_", "shpss_"], 32),
    // OpenAI and Anthropic, Hugging Face, Groq
    (&["sk-", "hf_", "gsk_"], 32),
    // Google
    (&["AIza"], 35),
    (&["GOCSPX-", "ya29."], 28),
    // npm, PyPI, RubyGems, Docker
    (&["npm_", "pypi-AgE", "rubygems_"], 36),
    (&["dckr_pat_"], 27),
    // SendGrid, DigitalOcean, Vault, Grafana, Postman, Databricks, Atlassian, age
    (&["SG.", "dop_v1_", "doo_v1_", "dor_v1_"], 64),
    (&["hvs.", "hvb.", "hvr."], 24),
    (&["glsa_", "glc_", "PMAK-", "dapi", "ATATT3"], 32),
    (&["AGE-SECRET-KEY-1"], 58),
];

/// For the first two bytes of each prefix, one bit, which spares most words the search.
const OPENINGS: [u128; 128] = {
    let (mut bits, mut row) = ([0; 128], 0);
    while row < PREFIXES.len() {
        let (prefixes, mut index) = (PREFIXES[row].0, 0);
        while index < prefixes.len() {
            let prefix = prefixes[index].as_bytes();
            bits[prefix[0] as usize] |= 1 << prefix[1];
            index += 1;
        }
        row += 1;
    }
    bits
};

/// The schemes of crypt(5), of the PHC string format, and of Apache and phpass.
const HASHES: &[&str] = &[
    "1", "5", "6", "7", "y", "gy", "2a", "2b", "2x", "2y", "apr1", "argon2i", "argon2d",
    "argon2id", "scrypt", "pbkdf2", "P", "H",
];
const LONGEST_HASH: usize = 256;
const SHORTEST_KEY: usize = 32;

fn is_base64url(b: &u8) -> bool {
    b.is_ascii_alphanumeric() || matches!(b, b'-' | b'_')
}

pub fn is_base64(b: &u8) -> bool {
    b.is_ascii_alphanumeric() || matches!(b, b'+' | b'/' | b'=')
}

/// Whether `word` could open a secret of any of these forms.
#[inline]
pub fn may_start(word: &Word) -> bool {
    word.len() >= 13 || matches!(word.byte_after(), b'_' | b'-' | b'.' | b'$')
}

/// No JWT starts before `jwt_floor`, which each search for one moves on.
pub fn at(word: &Word, jwt_floor: &mut usize) -> Option<Range<usize>> {
    let (text, start) = (word.text, word.start);
    match byte_before(text, start, 1) {
        b'$' => return password_hash(word),
        // The middle of a longer token.
        b'-' | b'_' if byte_before(text, start, 2).is_ascii_alphanumeric() => return None,
        _ => {}
    }
    let end = match word.onward() {
        [b'e', b'y', b'J', ..] if start >= *jwt_floor => jwt_end(word, jwt_floor),
        // Not `ASIA`: a temporary key's ID opens nothing, and is in every audit log.
        [b'A', b'K', b'I', b'A', ..] => {
            let is_key = word.len() == 20 && !word.bytes().iter().any(u8::is_ascii_lowercase);
            (is_key && looks_random(word.bytes())).then_some(word.end)
        }
        // Django's hashes.
        rest if rest.starts_with(b"pbkdf2_sha") => hash_end(text, start, 3),
        &[first @ ..128, second @ ..128, ..] if OPENINGS[usize::from(first)] >> second & 1 != 0 => {
            prefixed_end(word)
        }
        _ => None,
    };
    Some(start..end?)
}

fn prefixed_end(word: &Word) -> Option<usize> {
    let (prefix, shortest) = PREFIXES.iter().find_map(|(prefixes, shortest)| {
        let mut prefixes = prefixes.iter();
        let prefix = prefixes.find(|prefix| word.onward().starts_with(prefix.as_bytes()))?;
        Some((prefix, shortest))
    })?;
    let (text, body) = (word.text, word.start + prefix.len());
    let mark = match prefix.as_bytes() {
        [.., b'/'] => b'/',
        [.., b'.'] | [b'g', b'l', ..] | b"ghs_" => b'.',
        _ => b'-',
    };
    let belongs = |b: &u8| is_base64url(b) || *b == mark;
    let head = text.get(body..body + shortest)?;
    if !head.iter().all(belongs) || !looks_random(head) {
        return None;
    }
    // These prefixes are short enough to open any base64, by chance.
    if matches!(*prefix, "AIza" | "dapi") && byte(text, body + shortest).is_ascii_alphanumeric() {
        return None;
    }
    if *prefix == "dapi" && !head.iter().all(u8::is_ascii_hexdigit) {
        return None;
    }
    let end = run_end(text, body, belongs);
    Some(end - usize::from(text[end - 1] == b'.'))
}

/// Not `xxxxxxxx`, and not `words-with-dashes` or `YOUR_TOKEN`.
pub fn looks_random(token: &[u8]) -> bool {
    let seen = token.iter().fold(0u128, |seen, b| seen | 1 << (b & 0x7F));
    let count = |class: fn(&u8) -> bool| token.iter().filter(|b| class(b)).count();
    let mixes_case = count(u8::is_ascii_uppercase).min(count(u8::is_ascii_lowercase)) >= 4;
    let marks = count(|b| matches!(b, b'-' | b'_'));
    let is_unbroken_capitals = marks == 0 && count(u8::is_ascii_lowercase) == 0;
    let is_mixed = count(u8::is_ascii_digit) > marks || is_unbroken_capitals;
    seen.count_ones() >= 8 && (is_mixed || mixes_case)
}

/// Three parts if signed, five if encrypted. Only the last of an unsigned token is empty.
fn jwt_end(word: &Word, floor: &mut usize) -> Option<usize> {
    let text = word.text;
    let header_end = run_end(text, word.start, is_base64url);
    // If this is no token, no tail of its header opens one.
    *floor = header_end;
    let (mut end, mut parts) = (header_end, 1);
    while parts < 5 && byte(text, end) == b'.' {
        let next = run_end(text, end + 1, is_base64url);
        if parts >= 3 && next < end + 8 {
            break;
        }
        (end, parts) = (next, parts + 1);
    }
    (parts >= 3 && header_end - word.start >= 15 && end - header_end >= 16).then_some(end)
}

fn password_hash(scheme: &Word) -> Option<Range<usize>> {
    let (text, start) = (scheme.text, scheme.start - 1);
    let name = HASHES
        .iter()
        .find(|name| name.as_bytes() == scheme.bytes())?;
    let end = match name.as_bytes() {
        [b'2', _] => hash_end(text, start, 3)
            .filter(|end| end - start >= 59 && shape_end(text, scheme.end, "$99").is_some()),
        b"P" | b"H" => hash_end(text, start, 2).filter(|end| end - start == 34),
        _ => hash_end(text, start, 3),
    };
    Some(start..end?)
}

/// Fields set apart by at least `dollars` dollar signs, of which the last is a digest.
fn hash_end(text: &[u8], start: usize, dollars: usize) -> Option<usize> {
    let is_digest = |b: &u8| is_base64(b) || *b == b'.';
    let belongs = |b: &u8| is_digest(b) || matches!(b, b'$' | b',' | b'-' | b'_');
    let run = &text[start..short_run_end(text, start, LONGEST_HASH, belongs)];
    // A comma belongs only between parameters; after a digest it starts the next value.
    let mut at = start;
    for (index, field) in run.split(|&b| b == b'$').enumerate() {
        let digest = &field[..run_end(field, 0, is_digest)];
        let is_last = digest.len() < field.len() || at + field.len() == start + run.len();
        if index >= dollars && is_last && digest.len() >= 22 && looks_random(digest) {
            return Some(at + digest.len());
        }
        at += field.len() + 1;
    }
    None
}

/// The PEM or PGP block whose first line holds `begin`. A block cut short ends with its base64.
pub fn private_key(begin: &Word) -> Option<Range<usize>> {
    const DASHES: &[u8] = b"-----";
    let text = begin.text;
    text[..begin.start].ends_with(DASHES).then_some(())?;
    let label_end = |at| short_run_end(text, at, 40, |b| b.is_ascii_alphanumeric() || *b == b' ');
    let (label, rest) = text[begin.end..].split_at(label_end(begin.end) - begin.end);
    let is_private = label.ends_with(b"PRIVATE KEY") || label.ends_with(b"PRIVATE KEY BLOCK");
    let rest = rest.strip_prefix(DASHES).filter(|_| is_private)?;
    let body = text.len() - rest.len();
    let close = memchr::memmem::find(rest, DASHES).map_or(text.len(), |at| body + at);
    let (mut at, mut key_end) = (body, None);
    while at < close {
        let end = run_end(text, at, is_base64);
        if end - at >= SHORTEST_KEY {
            key_end = Some(end);
        } else if key_end.is_some() && end > at && !text[close..].starts_with(b"-----END") {
            break;
        }
        at = end + 1;
    }
    let mut end = key_end?;
    if text[close..].starts_with(b"-----END") {
        end = short_run_end(text, label_end(close + DASHES.len()), DASHES.len(), |&b| {
            b == b'-'
        });
    }
    Some(begin.start - DASHES.len()..end)
}
