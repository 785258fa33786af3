//! Whether a whole value is a name, by the name lists alone.

use super::lexicon::{Column, Key};
use super::words::is_accent;

const MOST_WORDS: usize = 8;
const PARTICLES: [&str; 24] = [
    "al", "ben", "bin", "da", "das", "de", "del", "della", "den", "der", "di", "do", "dos", "du",
    "el", "ibn", "la", "le", "ten", "ter", "van", "von", "y", "zu",
];
const SUFFIXES: [&str; 7] = ["Jr", "Jr.", "Sr", "Sr.", "II", "III", "IV"];
/// What may stand before a second capital, as in `McDonald`.
const PREFIXES: [&str; 20] = [
    "Mc", "Mac", "Fitz", "O'", "O’", "D'", "D’", "d'", "De", "Del", "Di", "Da", "Du", "La", "Le",
    "Lo", "Van", "Ja", "Jo", "Mary",
];
const PLACEHOLDERS: [&str; 12] = [
    "unknown",
    "none",
    "null",
    "nil",
    "undefined",
    "anonymous",
    "redacted",
    "deleted",
    "true",
    "false",
    "not provided",
    "tbd",
];

/// Whether `value` is a correctly capitalised first, last or full name, such as `Terry`,
/// `Michael Jordan` or `O'Brien-Smith, Ana M.`.
pub fn is_proper_name(value: &[u8]) -> bool {
    let Ok(value) = str::from_utf8(value) else {
        return false;
    };
    let (mut names, mut words) = (0, 0);
    for word in value
        .split_whitespace()
        .flat_map(|word| word.trim_end_matches(',').split('-'))
    {
        words += 1;
        if words > MOST_WORDS {
            return false;
        }
        if is_capitalised(word) && is_listed(word) {
            names += 1;
        } else if !(is_initials(word) || PARTICLES.contains(&word) || SUFFIXES.contains(&word)) {
            return false;
        }
    }
    names > 0
}

fn is_capitalised(word: &str) -> bool {
    let mut letters = word[prefix_len(word.as_bytes())..].chars();
    letters.next().is_some_and(char::is_uppercase)
        && !letters.as_str().is_empty()
        && letters.all(|c| c.is_lowercase() || is_accent(c))
}

fn is_listed(word: &str) -> bool {
    let entry = Key::of(word).look_up();
    let bearers = entry.get(Column::FirstName).max(entry.get(Column::Surname));
    // Somebody in a census is called nearly anything, so an everyday word needs many bearers.
    let needed = match (entry.get(Column::CommonWord), entry.get(Column::Frequency)) {
        (5, 7) => 5,
        (5, _) => 4,
        _ => 1,
    };
    // `Beethoven` is in no census, but is used as names are.
    let famous = entry.get(Column::Personhood) >= 11
        && entry.get(Column::CommonWord) + entry.get(Column::Place) == 0;
    bearers >= needed || famous
}

/// `J`, `J.` or `J.R.`.
fn is_initials(word: &str) -> bool {
    let is_initial = |part: &str| part.chars().count() == 1 && part.chars().all(char::is_uppercase);
    !word.is_empty() && word.split_terminator('.').all(is_initial)
}

/// The length of a prefix such as `Mc` that is followed by a capital, or 0.
pub fn prefix_len(word: &[u8]) -> usize {
    let opens = |prefix: &&&str| {
        word.starts_with(prefix.as_bytes())
            && word.get(prefix.len()).is_some_and(u8::is_ascii_uppercase)
    };
    PREFIXES.iter().find(opens).map_or(0, |prefix| prefix.len())
}

/// Whether a word may stand inside a name without being one: a particle or an initial.
pub fn links_names(word: &[u8]) -> bool {
    matches!(word, [b'A'..=b'Z'])
        || PARTICLES
            .iter()
            .any(|particle| word.eq_ignore_ascii_case(particle.as_bytes()))
}

/// In a field such as `last_name`, any few words are a name: listed or not, in any case or script.
pub fn could_fill_a_name_field(value: &[u8]) -> bool {
    str::from_utf8(value).is_ok_and(|value| {
        value.chars().any(char::is_alphabetic)
            && !value
                .chars()
                .any(|c| c.is_ascii() && !c.is_ascii_alphabetic() && !" .,'-".contains(c))
            && value.split_whitespace().count() <= MOST_WORDS
            && !PLACEHOLDERS
                .iter()
                .any(|placeholder| value.eq_ignore_ascii_case(placeholder))
    })
}
