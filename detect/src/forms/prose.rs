//! The way from a phrase such as "my password" to the value that it introduces.

use std::ops::Range;

use super::lexicon::Lexicon;
use super::street_words::{Role, role};
use super::word::{Gap, Word, short_run_end};
use crate::text::{byte, byte_before};

const MOST_FILLERS: usize = 5;
const LONGEST_TOKEN: usize = 128;

#[derive(Clone, Copy, PartialEq)]
enum Filler {
    /// Says that the value comes next.
    Link,
    Other,
}

static FILLERS: Lexicon<Filler, 256> = Lexicon::new(&[
    (
        Filler::Link,
        "is, was, s, ist, lautet, est, es, è, é, är, er, jest, to, je, on",
    ),
    (
        Filler::Other,
        "number, no, nr, num, n, nummer, numéro, número, numero, numer, code, card, now, the, \
         set, reset, changed, been, has, am, le, el, il, em, op, den, a",
    ),
]);

/// Words that follow "my password is" and are not one.
static STATES: Lexicon<(), 256> = Lexicon::new(&[(
    (),
    "wrong, right, correct, incorrect, valid, invalid, weak, strong, long, short, secure, safe, \
     good, fine, okay, empty, blank, unknown, lost, gone, stolen, forgotten, broken, different, \
     same, secret, private, taken, available, unavailable, easy, simple, old, new, bad, again, \
     falsch, abgelaufen, incorrecta, incorrecto, errata",
)]);

pub struct Statement<'a> {
    pub text: &'a [u8],
    /// Where the value starts.
    pub start: usize,
    /// Whether a word such as "is" stands before the value.
    pub is_linked: bool,
    phrase: Word<'a>,
}

impl<'a> Statement<'a> {
    /// What follows the phrase from `first` to `last`. None for `label: value` and `label=value`.
    pub fn after(first: &Word<'a>, last: &Word<'a>) -> Option<Self> {
        let (text, mut word, mut is_linked) = (last.text, *last, false);
        for _ in 0..MOST_FILLERS {
            let next = word.next().filter(|next| next.gap.is_narrow());
            let stands_alone = |next: &Word| {
                !next.byte_after().is_ascii_graphic() || b".:#".contains(&next.byte_after())
            };
            let Some((next, filler)) = next
                .filter(stands_alone)
                .and_then(|next| Some((next, FILLERS.get(&next)?)))
            else {
                break;
            };
            (word, is_linked) = (next, is_linked || filler == Filler::Link);
        }
        let mut start = word.end;
        match text[start..] {
            [b'.', ..] if word.len() <= 3 => start += 1,
            [b':', ..] if is_linked => start += 1,
            [0xC2, 0xB0 | 0xBA, ..] => start += 2,
            _ => {}
        }
        start = short_run_end(text, start, 3, |&b| b == b' ');
        if byte(text, start) == b'#' && !is_linked {
            start = short_run_end(text, start + 1, 1, |&b| b == b' ');
        }
        let is_pair = matches!(byte(text, start), b':' | b'=');
        (start > word.end && start < text.len() && !is_pair).then_some(Self {
            text,
            start,
            is_linked,
            phrase: *first,
        })
    }

    /// What follows `last` and a space, whatever word it is.
    pub fn directly_after(last: &Word<'a>) -> Option<Self> {
        let start = short_run_end(last.text, last.end, 3, |&b| b == b' ');
        (start > last.end).then_some(Self {
            text: last.text,
            start,
            is_linked: true,
            phrase: *last,
        })
    }

    /// The word that the value starts with.
    pub fn word(&self) -> Option<Word<'a>> {
        Word::after(self.text, self.start).filter(|word| word.start == self.start)
    }

    /// What stands in quotes, or else before the next space, and whether it was in quotes.
    pub fn token(&self) -> Option<(Range<usize>, bool)> {
        let (text, start) = (self.text, self.start);
        for (open, close) in [("\"", "\""), ("'", "'"), ("`", "`"), ("“", "”"), ("‘", "’")]
        {
            if let Some(inside) = text[start..].strip_prefix(open.as_bytes()) {
                let near = &inside[..inside.len().min(LONGEST_TOKEN)];
                let len = memchr::memmem::find(near, close.as_bytes())?;
                let start = start + open.len();
                return (len > 0).then_some((start..start + len, true));
            }
        }
        let mut end = short_run_end(text, start, LONGEST_TOKEN, |&b| b > b' ' && b != b'"');
        if end - start == LONGEST_TOKEN {
            return None;
        }
        while end > start && b".,;:)'\\".contains(&byte_before(text, end, 1)) {
            end -= 1;
        }
        (end > start).then_some((start..end, false))
    }

    /// Whether a plain word is the speaker's own value: "my password is swordfish."
    pub fn is_own_word(&self, place: &Range<usize>) -> bool {
        const OWNERS: &[&str] = &[
            "my", "his", "her", "mein", "mon", "mi", "mia", "minha", "mijn",
        ];
        let Some(word) = self.word() else {
            return false;
        };
        let ends_clause = Word::after(self.text, place.end)
            .is_none_or(|next| next.gap != Gap::Space || next.is_any(&["and"]));
        let is_a_state = STATES.get(&word).is_some()
            || role(&word) == Some(Role::Stop)
            || [&b"ed"[..], b"ing"]
                .iter()
                .any(|ending| word.bytes().ends_with(ending));
        let is_owned = self
            .phrase
            .previous()
            .is_some_and(|owner| owner.is_any(OWNERS));
        is_owned && ends_clause && !is_a_state
    }
}
