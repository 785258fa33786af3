//! The number of a document or an account, after the phrase that names it.

use std::ops::Range;

use super::prose::Statement;
use super::word::{Gap, shape_end};
use crate::text::{byte, ends_cleanly};

const MOST_GROUPS: usize = 8;
const LONGEST: usize = 34;
const DATES: [&str; 4] = ["9999-99-99", "99/99/9999", "99.99.9999", "99-99-9999"];

/// Groups of digits and capitals, with at least `fewest_digits`, that make neither date nor amount.
pub fn stated(statement: &Statement, fewest_digits: usize) -> Option<Range<usize>> {
    let (text, start) = (statement.text, statement.start);
    let mut word = statement.word()?;
    let is_date = |shape: &&str| shape_end(text, start, shape).is_some();
    if DATES.iter().any(is_date) {
        return None;
    }
    let (mut digits, mut end) = (0, start);
    for index in 0..MOST_GROUPS {
        let bytes = word.bytes();
        let is_capitals = !bytes.iter().any(u8::is_ascii_lowercase);
        let is_joined = word.gap != Gap::Space;
        let fits = match word.has_digit {
            true => index == 0 || is_capitals || is_joined,
            false => is_capitals && (word.len() <= 3 || is_joined) && (index == 0 || is_joined),
        };
        if !fits || !bytes.is_ascii() || word.end - start > LONGEST {
            break;
        }
        (digits, end) = (
            digits + bytes.iter().filter(|b| b.is_ascii_digit()).count(),
            word.end,
        );
        // After a long group, a space ends the number.
        let may_go_on = match byte(text, end) {
            b' ' => word.len() <= 6,
            next => matches!(next, b'-' | b'.' | b'/'),
        };
        match word
            .next()
            .filter(|next| may_go_on && next.start == end + 1)
        {
            Some(next) => word = next,
            None => break,
        }
    }
    let is_amount = matches!(text[start..end], [.., b'.', _, _])
        && text[start..end]
            .iter()
            .filter(|b| !b.is_ascii_digit())
            .count()
            == 1;
    (digits >= fewest_digits && end - start >= 6 && !is_amount && ends_cleanly(text, end))
        .then_some(start..end)
}
