//! Plain statements about someone's health.

use std::ops::Range;

use super::street_words::{Role, role};
use super::word::{Gap, Word};

const LONGEST_CONDITION: usize = 5;

/// What follows "diagnosed with", up to the next function word or punctuation.
pub fn condition(last: &Word) -> Option<Range<usize>> {
    let mut word = last.next().filter(|next| next.gap == Gap::Space)?;
    if word.is_any(&["a", "an"]) {
        word = word.next().filter(|next| next.gap == Gap::Space)?;
    }
    let (start, mut end) = (word.start, None);
    for _ in 0..LONGEST_CONDITION {
        let is_time = word.is_year()
            || word.is_any(&["last", "recently", "earlier", "during", "two", "three"]);
        if word.gap == Gap::Space && (is_time || role(&word) == Some(Role::Stop)) {
            break;
        }
        end = Some(word.end);
        match word.next() {
            Some(next) if matches!(next.gap, Gap::Space | Gap::Joint) => word = next,
            _ => break,
        }
    }
    Some(start..end?)
}

/// "is HIV positive", where `first` to `last` is the status.
pub fn status(first: &Word, last: &Word) -> Option<Range<usize>> {
    let verb = first.previous()?;
    verb.is_any(&[
        "is", "am", "m", "s", "are", "was", "tested", "being", "ist", "est", "es",
    ])
    .then_some(first.start..last.end)
}
