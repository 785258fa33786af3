//! Cyrillic and Greek, whose names change their endings with their case: capitalised words of which
//! one is a listed given name, a patronymic, or follows a title or initials.

use super::passage::{Expected, Passage, after_space, before_space, is_space, leading, trailing};
use super::phrases::{Phrases, phrases};
use super::table::{GIVEN, Key, List, WORD};
use super::{Reading, Script};

const LONGEST_WORD: usize = 24;

const CASE_ENDINGS: Phrases =
    phrases!("а я й ь у ю е и ы і ом ем ой ей ою ею ові ος ης ας ο η α ω ου");
const SURNAME_ENDINGS: Phrases = phrases!(
    "ов ова ову овым ове овой ев ева еву евым еве евой ин ина ину иным иной ский ская ского скому ской ський ська енко чук
    ович овича овичу овичем евич евича евичу евичем овна овны овне овну овной евна евны евне евну евной івна
    πουλος πουλο πούλου άκης άκη ίδης ίδη άδης άδη"
);
const TITLES: Phrases = phrases!(
    "господин господина господину госпожа госпоже госпожи г-н г-на г-ну г-жа г-же уважаемый уважаемая меня_зовут
    пан пані мене_звати κ. κος κα κύριος κύριο κύριε κυρίου κυρία κυρίας αγαπητέ αγαπητή ονομάζομαι με_λένε"
);
const PREPOSITIONS: Phrases =
    phrases!("в во из на до под над около город города городе река реки реке");
const THINGS: Phrases = phrases!(
    "улица улице улицы ул. проспект проспекте площадь площади имени им. святого ооо вулиця вул.
    οδός οδό οδού λεωφόρος λεωφόρο πλατεία αεροδρόμιο νοσοκομείο ίδρυμα ιδρύματος άγιος άγιο αγίου αγία αγίας"
);

pub fn read(passage: &Passage, at: usize) -> Reading {
    let text = passage.text;
    let skip = Reading::Skip(leading(&text[at..], LONGEST_WORD, is_letter).len());
    let Some(first) = capitalised(&text[at..]) else {
        return skip;
    };
    let after = |end: usize| {
        let rest = text[end..].strip_prefix(|c| is_space(c) || c == '-')?;
        capitalised(rest).map(|word| (word, text.len() - rest.len() + word.len()))
    };
    let before = before_space(&text[..at]);
    let mut end = at + first.len();
    let second = after(end);
    let is_titled = follows(&TITLES, before) || passage.expected(at) == Expected::Name;
    let is_a_surname = SURNAME_ENDINGS.closes(first);
    let start = if is_a_surname {
        at - initials_before(&text[..at])
    } else {
        at
    };
    let is_a_name = match second {
        _ if is_titled || start < at => true,
        Some(_) if is_given(first) => true,
        Some((second, end)) => {
            let has_patronymic =
                || after(end).is_some_and(|(third, _)| SURNAME_ENDINGS.closes(third));
            is_a_surname && is_given(second) && (passage.is_only(&(at..end)) || has_patronymic())
        }
        // Mid-sentence, a capital shows a Russian name; in Greek too many are places and days.
        None if before.ends_with(|c| matches!(c, 'а'..='я')) && is_given(first) => {
            !follows(&PREPOSITIONS, before)
        }
        None => {
            let initials = if is_a_surname {
                initials_after(&text[end..])
            } else {
                0
            };
            end += initials;
            initials > 0
        }
    };
    // Firms, ships and airports are put in quotes.
    if !is_a_name
        || follows(&THINGS, before_space(&text[..start]))
        || before.ends_with('«') && !is_titled
    {
        return skip;
    }
    for index in 0..3 * usize::from(second.is_some()) {
        match after(end) {
            Some((word, next))
                if index == 0 || SURNAME_ENDINGS.closes(word) || text[end..].starts_with('-') =>
            {
                end = next
            }
            _ => break,
        }
    }
    Reading::Name(start..end)
}

/// The length of the one or two initials that `text` ends with.
fn initials_before(text: &str) -> usize {
    let strip = |text| {
        let rest = before_space(text)
            .strip_suffix('.')?
            .strip_suffix(is_capital)?;
        (!rest.ends_with(char::is_alphabetic)).then_some(rest)
    };
    strip(text).map_or(0, |rest| text.len() - strip(rest).unwrap_or(rest).len())
}

/// The length of the two initials that `text` starts with, after a space.
fn initials_after(text: &str) -> usize {
    let strip = |text| {
        after_space(text)
            .strip_prefix(is_capital)?
            .strip_prefix('.')
    };
    strip(text)
        .and_then(strip)
        .map_or(0, |rest| text.len() - rest.len())
}

fn is_capital(c: char) -> bool {
    is_letter(c) && c.is_uppercase()
}

fn capitalised(text: &str) -> Option<&str> {
    let word = leading(text, LONGEST_WORD, is_letter);
    let rest = word.strip_prefix(char::is_uppercase)?;
    (rest.chars().nth(1).is_some() && rest.chars().all(char::is_lowercase)).then_some(word)
}

fn is_given(word: &str) -> bool {
    let mut key = Key::EMPTY;
    word.char_indices().any(|(at, c)| {
        key = c.to_lowercase().fold(key, Key::then);
        let ending = &word[at + c.len_utf8()..];
        (ending.is_empty() || CASE_ENDINGS.has(ending))
            && List::Words.marks_of(key).any(GIVEN)
            && !List::Words.marks_of(key).any(WORD)
    })
}

/// Whether the last word or two of `before` are among `phrases`, in any case.
fn follows(phrases: &Phrases, before: &str) -> bool {
    let tail = trailing(before, LONGEST_WORD, |c| {
        is_letter(c) || matches!(c, ' ' | '.' | '-')
    });
    let starts = tail.rmatch_indices(' ').map(|(at, _)| at + 1).chain([0]);
    starts.take(2).any(|at| {
        phrases.has_key(
            tail[at..]
                .chars()
                .flat_map(char::to_lowercase)
                .fold(Key::EMPTY, Key::then),
        )
    })
}

fn is_letter(c: char) -> bool {
    Script::Cased.has(c)
}
