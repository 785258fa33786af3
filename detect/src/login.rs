//! Tells a login to a host, as in `postgres://app:secret@db.example.com`, from an email address.

use std::ops::Range;

use super::text::{byte, byte_before, ends_cleanly, run_end, run_start};

/// How far from its `@` a login may start.
const REACH: usize = 256;
const LONGEST_PASSWORD: usize = 64;

/// What stands before an address and a colon, and is no user.
#[rustfmt::skip]
const LABELS: [&str; 14] = [
    "email", "e-mail", "mail", "mailto", "to", "from", "cc", "bcc", "contact", "sip", "sips", "xmpp",
    "smtp", "acct",
];
/// How machines are called, and the domains of mailboxes are not.
#[rustfmt::skip]
const SERVERS: [&str; 23] = [
    "db", "database", "sql", "mysql", "mariadb", "postgres", "postgresql", "pg", "oracle", "redis",
    "mongo", "mongodb", "kafka", "broker", "rabbitmq", "mq", "cache", "cluster", "ftp", "sftp",
    "proxy", "server", "host",
];
const SERVER_DOMAINS: [&str; 4] = [
    ".rds.amazonaws.com",
    ".mongodb.net",
    ".database.windows.net",
    ".cluster.local",
];

/// Whether what looks like an address, with its `@` or `%40` at `at`, is part of a login.
pub fn is_part_of_one(text: &[u8], address: Range<usize>, at: usize) -> bool {
    let is_itself = match byte(text, at) {
        b'@' => password_start(text, at).is_some() || is_a_user(text, &address, at),
        _ => is_in_an_encoded_url(&text[address.start..at]),
    };
    // A password may itself hold `@`, as `p@ss.word` does.
    let rest = text[address.end..].iter().take(LONGEST_PASSWORD);
    let word = rest.take_while(|b| !b.is_ascii_whitespace() && !b"\",".contains(b));
    is_itself
        || (word.zip(address.end..).filter(|(b, _)| **b == b'@').take(2))
            .any(|(_, next)| password_start(text, next).is_some_and(|start| start <= at))
}

/// What follows an `@`.
struct Host {
    has_port: bool,
    has_path: bool,
    is_a_server: bool,
}

impl Host {
    fn after(text: &[u8], at: usize) -> Self {
        let end = name_end(text, at + 1);
        let name = &text[at + 1..end];
        let name = name.strip_suffix(b".").unwrap_or(name);
        let first = name.split(|&b| b == b'.').next().unwrap_or_default();
        let mut words = first.split(|b| !b.is_ascii_alphabetic());
        let is_in_a_domain = name.iter().filter(|&&b| b == b'.').count() > 1;
        let port_end = run_end(text, end + 1, u8::is_ascii_digit);
        let port = text.get(end + 1..port_end).unwrap_or_default();
        let port = str::from_utf8(port).ok().and_then(|it| it.parse().ok());
        // `user:ann@example.com:1234` is as likely a key in a cache.
        let is_a_port = |port| is_well_known(port) || byte(text, port_end) == b'/';
        Self {
            has_port: byte(text, end) == b':'
                && port.is_some_and(is_a_port)
                && ends_cleanly(text, port_end),
            has_path: byte(text, end) == b'/' && byte(text, name_end(text, end + 1)) != b'@',
            is_a_server: is_in_a_domain
                && (words.any(|word| is_among(word, &SERVERS))
                    || (SERVER_DOMAINS.iter()).any(|it| name.ends_with(it.as_bytes()))),
        }
    }
}

#[rustfmt::skip]
fn is_well_known(port: u16) -> bool {
    matches!(
        port,
        21 | 22 | 25 | 80 | 389 | 443 | 465 | 587 | 636 | 993 | 1080 | 1433 | 1521 | 1883 | 2181 | 2222
            | 3128 | 3306 | 4222 | 5432..=5439 | 5671 | 5672 | 5984 | 6379 | 6380 | 6432 | 7687 | 8000
            | 8080..=8089 | 8123 | 8443 | 9000 | 9042 | 9092..=9094 | 9200 | 11211 | 26257 | 27017
    )
}

/// Where the password starts, if one ends at `at`.
pub fn password_start(text: &[u8], at: usize) -> Option<usize> {
    let start = string_start(text, at);
    let before = &text[start..at];
    memchr::memchr2(b':', b'/', before)?;
    let host = Host::after(text, at);
    let word = run_start(before, before.len(), |b| !b.is_ascii_whitespace());
    let found = match url_in(before) {
        Some((scheme, user)) if user > word => password_in_url(before, scheme, user, &host),
        // No URL has a space in it, though people paste such passwords.
        Some((scheme, user)) if host.has_port || host.has_path => {
            password_in_url(before, scheme, user, &host)
                .or(password_after_user(before, word, &host))
        }
        _ => password_after_user(before, word, &host),
    };
    found.map(|found| start + found)
}

/// The start of the line, or of the JSON string, that `at` is in.
fn string_start(text: &[u8], at: usize) -> usize {
    let floor = at.saturating_sub(REACH);
    let before = &text[floor..at];
    let opens = |&at: &usize| {
        let padding = run_start(before, at, |b| matches!(b, b'\\' | b' '));
        before[at] == b'\n' || b":,".contains(&byte_before(before, padding, 1))
    };
    let found = memchr::memrchr2_iter(b'"', b'\n', before).find(opens);
    floor + found.map_or(0, |at| at + 1)
}

/// The last scheme, and the end of its `://`, which JSON may spell `:\/\/`.
fn url_in(text: &[u8]) -> Option<(&[u8], usize)> {
    memchr::memrchr_iter(b':', text).find_map(|colon| {
        let end = (0..2).try_fold(colon + 1, |at, _| {
            let slash = run_end(text, at, |&b| b == b'\\');
            (byte(text, slash) == b'/').then_some(slash + 1)
        })?;
        let start = run_start(text, colon, u8::is_ascii_alphanumeric);
        Some((&text[start..colon], end))
    })
}

/// A password may hold anything, so the doubt is whether `a:b` is rather a host and its port.
fn password_in_url(before: &[u8], scheme: &[u8], user: usize, host: &Host) -> Option<usize> {
    let colon = run_end(before, user, |b| !b":/?#[\"'<>,;| \t".contains(b));
    let password = before[colon..].strip_prefix(b":")?;
    let has = |text: &[u8], any: &[u8]| text.iter().any(|b| any.contains(b));
    if (host.is_a_server || host.has_port) && !has(password, b"= ") {
        return Some(colon + 1);
    }
    let is_a_host = |name: &[u8]| name.contains(&b'.') || name == b"localhost";
    let is_a_site = is_a_host(&before[user..colon]) && !before[user..colon].contains(&b'@');
    let digits = run_end(password, 0, u8::is_ascii_digit);
    let is_a_port = match byte(password, digits) {
        // `https://example.com:{port}/users/…`, or a page that is followed by a colon.
        _ if !(1..=5).contains(&digits) => is_a_site && is_web(scheme) && has(password, b"/ "),
        b'/' | b',' | b';' | b'|' | b' ' | b'\t' | b'"' | b'\'' | b'\\' | b'<' | b'>' => true,
        b'?' | b'#' | b'&' | b':' | b')' | b']' => is_a_site || has(password, b"= "),
        _ => password.contains(&b' '),
    };
    // `app:secret@db.example.com/shop?owner=…` has been through its host already.
    let is_past_host = memchr::memchr(b'@', password).is_some_and(|at| {
        let end = name_end(password, at + 1);
        let rest = &password[end..];
        has(rest, b" =,\"") || (is_a_host(&password[at + 1..end]) && has(rest, b"/?;:|\t"))
    });
    (!is_a_port && !is_past_host).then_some(colon + 1)
}

/// `app:secret@…` with no scheme, and Oracle's `scott/tiger@…`. Since `user:ann@example.com` has
/// the same form, only a port or `jdbc:` shows that it is one.
fn password_after_user(before: &[u8], word: usize, host: &Host) -> Option<usize> {
    let text = &before[word..];

    let user = |end: usize| &text[run_start(text, end, is_in_name)..end];
    let separator = memchr::memchr2_iter(b':', b'/', text).find(|&at| {
        user(at).iter().any(u8::is_ascii_alphabetic) && (text[at] == b':' || host.has_port)
    })?;
    let password = &text[separator + 1..];
    let is_jdbc = memchr::memmem::find(text, b"jdbc:").is_some();
    let is_in_a_list = password.iter().any(|b| b"=,;|".contains(b));
    let is_shown = match is_in_a_list {
        true => is_jdbc && host.has_port,
        false => is_jdbc || host.has_port,
    };
    (is_shown && !is_among(user(separator), &LABELS)).then_some(word + separator + 1)
}

/// `ssh://root@host.example.com:22`, `git@example.com:team/repo`.
fn is_a_user(text: &[u8], address: &Range<usize>, at: usize) -> bool {
    let before = &text[address
        .start
        .saturating_sub(REACH)
        .max(string_start(text, at))..at];
    let before = &before[..before.len().saturating_sub(at - address.start)];
    let after = &text[address.end..text.len().min(address.end + REACH)];
    if url_in(before).is_some_and(|(_, user)| user == before.len()) {
        // In `smtp://ann@example.com:secret@smtp.example.com` the user is an address.
        let word = &after[..run_end(after, 0, |b| b.is_ascii_graphic() && *b != b'"')];
        return match after {
            [b':', ..] => !word.contains(&b'@'),
            [b'/', ..] => true,
            _ => false,
        };
    }
    &text[address.start..at] == b"git" && matches!(after, [b':' | b'/', ..])
}

/// `postgres%3A%2F%2Fapp%3Asecret`, as when one URL is a parameter of another.
fn is_in_an_encoded_url(local: &[u8]) -> bool {
    let local = local[local.len().saturating_sub(REACH)..].to_ascii_uppercase();
    let Some(slashes) = memchr::memmem::rfind(&local, b"%3A%2F%2F") else {
        return false;
    };
    let user_end = run_end(&local, slashes + 9, is_in_name);
    let Some(password) = local[user_end..].strip_prefix(b"%3A") else {
        return false;
    };
    // Its own odd characters are encoded twice, so these would belong to the URL.
    !(password.windows(3)).any(|it| matches!(it, b"%2F" | b"%3F" | b"%23" | b"%20" | b"%2C"))
}

fn is_in_name(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b'_' | 0x80..)
}

fn name_end(text: &[u8], start: usize) -> usize {
    run_end(&text[..text.len().min(start + REACH)], start, is_in_name)
}

fn is_web(scheme: &[u8]) -> bool {
    is_among(scheme, &["http", "https"])
}

fn is_among(word: &[u8], list: &[&str]) -> bool {
    list.iter()
        .any(|it| word.eq_ignore_ascii_case(it.as_bytes()))
}
