//! Secrets that their place shows: in a URL, a connection string, a header or a sentence.

use std::ops::Range;

use super::prose::Statement;
use super::token::{is_base64, looks_random};
use super::word::{Word, shape_end, short_run_end};
use crate::login;
use crate::text::{byte, byte_before, ends_cleanly, run_end};

const LONGEST_PASSWORD: usize = 256;
const LONGEST_USER: usize = 128;

/// Whether `text` only stands for a secret: a variable, a mask, or one of our envelopes.
pub fn is_placeholder(text: &[u8]) -> bool {
    const WORDS: &[&str] = &["redacted", "hidden", "masked", "filtered", "null", "none"];
    let is_variable = |name: &[u8]| name.iter().all(|b| b.is_ascii_uppercase() || *b == b'_');
    match text {
        [b't', b'v', b'0'..=b'3', b':', ..]
        | [b'$' | b'#' | b'%' | b'{', b'{' | b'(', ..]
        | [b'<', .., b'>']
        | [b'[', .., b']']
        | [b'{', .., b'}']
        | [b'%', b's' | b'v'] => true,
        [b'%', name @ .., b'%'] | [b'$', name @ ..] if is_variable(name) => true,
        _ => {
            text.iter().all(|b| b"*xX.#?\xE2\x80\xA2\xA6".contains(b))
                || WORDS
                    .iter()
                    .any(|word| text.eq_ignore_ascii_case(word.as_bytes()))
        }
    }
}

fn unless_placeholder(text: &[u8], place: Range<usize>) -> Option<Range<usize>> {
    (!is_placeholder(&text[place.clone()])).then_some(place)
}

/// The password of `scheme://user:password@host`, escaped or not.
pub fn in_url(scheme: &Word) -> Option<Range<usize>> {
    let text = scheme.text;
    text[scheme.end..].starts_with(b"://").then_some(())?;
    let in_user = |b: &u8| *b > b' ' && !b":/?#[\",".contains(b);
    let colon = short_run_end(text, scheme.end + 3, LONGEST_USER, in_user);
    let port_end = short_run_end(text, colon + 1, 5, u8::is_ascii_digit);
    let is_port = port_end > colon + 1 && b"/?#,;\"".contains(&byte(text, port_end));
    if byte(text, colon) != b':' || is_port {
        return None;
    }
    password_before_host(text, colon + 1)
}

/// A password may hold `@` itself, so it ends at the first that a sure host follows, or the last.
fn password_before_host(text: &[u8], start: usize) -> Option<Range<usize>> {
    let mut end = None;
    for at in start..short_run_end(text, start, LONGEST_PASSWORD, |b| *b > b' ') {
        match text[at..] {
            [b'"', b',' | b'}' | b']', ..] => break,
            [b'@', next, ..] if next.is_ascii_alphanumeric() || b"[/${".contains(&next) => {
                end = Some(at);
                let in_host = |b: &u8| b.is_ascii_alphanumeric() || b".-_:".contains(b);
                let host_end = short_run_end(text, at + 1, LONGEST_USER, in_host);
                let host = &text[at + 1..host_end];
                let is_sure = host.contains(&b'.') || host.contains(&b':') || host == b"localhost";
                if is_sure && b"/?,;\"'".contains(&byte(text, host_end)) {
                    break;
                }
            }
            _ => {}
        }
    }
    unless_placeholder(text, start..end?)
}

/// `user:password@host:5432`, where `host` follows the `@`.
pub fn before_host(host: &Word) -> Option<Range<usize>> {
    let (text, at) = (host.text, host.start - 1);
    let start = login::password_start(text, at)?;
    // `jdbc:oracle:thin:@host` has no password.
    (text[start - 1] == b':' && !text[start..at].contains(&b':')).then_some(())?;
    unless_placeholder(text, start..at)
}

/// `jdbc:oracle:thin:user/password@host`.
pub fn in_oracle_url(driver: &Word) -> Option<Range<usize>> {
    let user = driver.next().filter(|user| user.start == driver.end + 1)?;
    let slash = short_run_end(user.text, user.end, LONGEST_USER, |b| {
        b.is_ascii_alphanumeric() || *b == b'_'
    });
    let fits = driver.text[..driver.start].ends_with(b"oracle:") && byte(user.text, slash) == b'/';
    password_before_host(user.text, fits.then_some(slash + 1)?)
}

/// `user:password@tcp(host)`, as Go's MySQL driver has it.
pub fn in_mysql_dsn(network: &Word) -> Option<Range<usize>> {
    let text = network.text;
    if byte_before(text, network.start, 1) != b'@' || network.byte_after() != b'(' {
        return None;
    }
    let end = network.start - 1;
    let behind = text[..end].iter().rev().take(LONGEST_PASSWORD);
    let mut start = end - behind.take_while(|&&b| b > b' ' && b != b'"').count();
    start += text[start..end].iter().position(|&b| b == b':')? + 1;
    if text[start..].starts_with(b"//") {
        return None;
    }
    unless_placeholder(text, start..end)
}

/// `Server=db;Password=…;`, where a password in braces or quotes may hold a semicolon.
pub fn in_connection_string(key: &Word) -> Option<Range<usize>> {
    let text = key.text;
    if key.byte_after() != b'=' || !matches!(text[..key.start], [.., b';'] | [.., b';', b' ']) {
        return None;
    }
    let close = match byte(text, key.end + 1) {
        b'{' => b'}',
        quote @ (b'"' | b'\'') => quote,
        _ => b';',
    };
    let start = key.end + 1 + usize::from(close != b';');
    let mut end = start;
    while end < start + LONGEST_PASSWORD {
        match text[end..] {
            [a, b, ..] if a == close && b == close && close != b';' => end += 2,
            [] | [b'\n' | b'\r', ..] | [b'"'] | [b'"', b',' | b'}' | b']' | b' ', ..] => break,
            [b, ..] if b == close => break,
            _ => end += 1,
        }
    }
    if byte(text, end) != close {
        end = short_run_end(text, start, end - start, |b| *b > b' ');
    }
    let is_template = close == b'}' && (byte(text, start) == b'{' || end - start < 3);
    let is_cut = byte(text, end) & 0xC0 == 0x80;
    unless_placeholder(text, start..end).filter(|_| !is_template && !is_cut)
}

pub fn bearer(scheme: &Word) -> Option<Range<usize>> {
    let (text, start) = (scheme.text, scheme.end + 1);
    (scheme.byte_after() == b' ').then_some(())?;
    let mut end = run_end(text, start, |b| is_base64(b) || b"-._~%|".contains(b));
    end -= usize::from(end > start && text[end - 1] == b'.');
    let token = &text[start..end];
    (token.len() >= 12 && looks_random(token)).then_some(start..end)
}

/// Base64 of `user:password`.
pub fn basic(scheme: &Word) -> Option<Range<usize>> {
    let (text, start) = (scheme.text, scheme.end + 1);
    (scheme.byte_after() == b' ').then_some(())?;
    let end = run_end(text, start, is_base64);
    let (mut bits, mut count, mut has_colon) = (0u32, 0, false);
    for &b in text[start..end].iter().take_while(|&&b| b != b'=') {
        let sextet = match b {
            b'A'..=b'Z' => b - b'A',
            b'a'..=b'z' => b - b'a' + 26,
            b'0'..=b'9' => b - b'0' + 52,
            b'+' => 62,
            _ => 63,
        };
        (bits, count) = (bits << 6 | u32::from(sextet), count + 6);
        if count >= 8 {
            count -= 8;
            let decoded = (bits >> count) as u8;
            // Only a password is likely to go beyond ASCII.
            if decoded < b' ' || (!has_colon && !decoded.is_ascii()) {
                return None;
            }
            has_colon |= decoded == b':';
        }
    }
    (has_colon && end - start >= 8).then_some(start..end)
}

/// "my password is hunter2", but not "the password is too short".
pub fn stated(statement: &Statement) -> Option<Range<usize>> {
    let (place, is_quoted) = statement.token()?;
    let token = &statement.text[place.clone()];
    let has = |class: fn(&u8) -> bool| token.iter().any(class);
    let has_digit = has(u8::is_ascii_digit);
    let is_odd = has_digit
        || has(|b| b"!@#$%^&*+=_~".contains(b))
        || (has(u8::is_ascii_lowercase) && token.iter().skip(1).any(u8::is_ascii_uppercase));
    let fits = match statement.is_linked {
        true => is_quoted || is_odd || statement.is_own_word(&place),
        false => {
            has_digit && has(u8::is_ascii_alphabetic) && token.len() >= 6 && !token.contains(&b'=')
        }
    };
    let is_path = matches!(token, [b'/' | b'~' | b'-', ..]) || token.starts_with(b"http");
    unless_placeholder(statement.text, place).filter(|_| fits && token.len() >= 4 && !is_path)
}

/// "the password for staging is hunter2".
pub fn stated_for(first: &Word, last: &Word) -> Option<Range<usize>> {
    let words = std::iter::successors(last.next(), Word::next).take(5);
    let mut clause = words.take_while(|word| word.gap.is_narrow());
    let owner = clause.find(|word| word.next().is_some_and(|next| next.is_any(&["is"])))?;
    stated(&Statement::after(first, &owner)?)
}

/// "CVV 123", "my PIN is 1234".
pub fn short_code(statement: &Statement, shapes: &[&str]) -> Option<Range<usize>> {
    let (text, start) = (statement.text, statement.start);
    let end = shapes
        .iter()
        .find_map(|shape| shape_end(text, start, shape))?;
    ends_cleanly(text, end).then_some(start..end)
}
