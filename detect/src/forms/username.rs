//! Usernames, which have no form of their own: only the words around them show them.

use std::ops::Range;

use super::prose::Statement;
use super::secret::is_placeholder;
use super::street_words::{Role, role};
use super::word::{Gap, Word, short_run_end};
use crate::text::byte;

const LONGEST: usize = 64;

/// Where the name at `start` ends, with any domain before or after it.
fn name_end(text: &[u8], start: usize) -> Option<usize> {
    let belongs =
        |b: &u8| b.is_ascii_alphanumeric() || b"._-@\\$+".contains(b) || (0x80..0xE0).contains(b);
    let mut end = short_run_end(text, start, LONGEST, belongs);
    let is_cut = end - start == LONGEST;
    while end > start && b".-\\".contains(&text[end - 1]) {
        end -= 1;
    }
    (end > start && !is_cut && !is_placeholder(&text[start..end])).then_some(end)
}

/// The name, and whether quotes or its spelling set it apart from the words of a sentence.
fn name(statement: &Statement) -> Option<(Range<usize>, bool)> {
    let (token, is_quoted) = statement.token()?;
    let text = statement.text;
    let place = token.start..name_end(text, token.start)?;
    let name = &text[place.clone()];
    let is_odd = name
        .iter()
        .any(|b| b.is_ascii_digit() || b"._@\\".contains(b));
    let fits = name.iter().any(u8::is_ascii_alphabetic)
        && (!is_quoted || place == token)
        && !is_placeholder(&text[token]);
    fits.then_some((place, is_quoted || is_odd))
}

/// "my username is ann", but not "the username is taken".
pub fn stated(statement: &Statement) -> Option<Range<usize>> {
    let (place, stands_out) = name(statement)?;
    (stands_out || (statement.is_linked && statement.is_own_word(&place))).then_some(place)
}

/// "logged in as ann", but not "logged in as a guest".
pub fn logged_in(last: &Word) -> Option<Range<usize>> {
    let user = last
        .next()
        .filter(|next| next.gap == Gap::Space && next.is_any(&["user"]));
    let statement = Statement::directly_after(&user.unwrap_or(*last))?;
    let (place, stands_out) = name(&statement)?;
    let is_prose = |word: Word| {
        role(&word) == Some(Role::Stop)
            || word.is_any(&["another", "someone", "well", "soon", "usual"])
    };
    (stands_out || !statement.word().is_some_and(is_prose)).then_some(place)
}

/// "Accepted password for ann from …", "session opened for user ann", "for user 'ann'".
pub fn in_log(first: &Word, last: &Word) -> Option<Range<usize>> {
    let statement = Statement::directly_after(last)?;
    let (text, start) = (statement.text, statement.start);
    if matches!(byte(text, start), b'"' | b'\'') {
        return name(&statement)
            .map(|(place, _)| place)
            .filter(|_| last.is_any(&["user"]));
    }
    let end = name_end(text, start)?;
    let address = text[end..]
        .strip_prefix(b" from ")
        .or(text[end..].strip_prefix(b" "));
    let has_address = address.is_some_and(|address| {
        let host = &address[..short_run_end(address, 0, LONGEST, |&b| b > b' ')];
        host.iter().filter(|b| matches!(b, b'.' | b':')).count() >= 2
    });
    let is_session = first.is_any(&["session"]);
    let is_preauth = text[end..].starts_with(b" [preauth]");
    (has_address || is_session || is_preauth).then_some(start..end)
}

/// "follow @ann". Without such a word, it may be an annotation, a package's scope or CSS.
pub fn handle(cue: &Word) -> Option<Range<usize>> {
    let text = cue.text;
    let word = cue.next()?;
    if !matches!(&text[cue.end..word.start], b" @" | b", @" | b" @_") {
        return None;
    }
    let start = cue.end + memchr::memchr(b'@', &text[cue.end..])?;
    let end = name_end(text, start)?;
    let fits = end - start > 2
        && !matches!(byte(text, end), b'/' | b'(' | b'{')
        && word.number().is_none();
    fits.then_some(start..end)
}
