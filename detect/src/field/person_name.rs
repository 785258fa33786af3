//! How much a whole value looks like a person's name, in any letter case.

use super::value::{Cell, ValueType, is_listed};
use crate::person::is_name_in_another_script;
use crate::person::lexicon::{Column, Key};

const MOST_WORDS: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum NameForm {
    /// A given name and more.
    Full,
    Given,
    Surname,
    /// Capitalised words that are in no dictionary and no list of names.
    Unlisted,
    /// `jsmith`, `ann.lee`, `octocat`.
    Login,
    Organisation,
    Other,
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Given,
    Surname,
    /// An everyday word or a place that is also a surname: `Green`, `Houston`.
    RareSurname,
    Unlisted,
    Word,
}

impl NameForm {
    pub const COUNT: usize = Self::Other as usize + 1;

    pub fn is_listed(self) -> bool {
        matches!(self, Self::Full | Self::Given | Self::Surname)
    }

    /// Of what the name detector found in a text. In lower case, foreign words pass for names too easily.
    pub fn of_mention(text: &[u8]) -> Self {
        let cell = Cell::new(text, ValueType::Text);
        let is_common_name = |word: &str| {
            let entry = Key::of(word).look_up();
            entry.get(Column::FirstName).max(entry.get(Column::Surname)) >= 4
        };
        let is_doubtful = cell.text.starts_with(|c: char| c.is_ascii_lowercase())
            && !cell.text.split(' ').all(is_common_name);
        if is_doubtful {
            Self::Other
        } else {
            Self::of(&cell)
        }
    }

    pub fn of(cell: &Cell) -> Self {
        let text = cell.text;
        let is_foreign = |c: char| c.is_ascii_punctuation() && !".,'-_\"()".contains(c);
        if !text.is_ascii() && is_name_in_another_script(text) {
            return Self::Full;
        }
        if cell.letters < 2 || text.len() > 80 || cell.spaces >= MOST_WORDS {
            return Self::Other;
        }
        if cell.spaces > 0 && (cell.has_word("organisation") || text.contains('&')) {
            return Self::Organisation;
        }
        // Generators number their people: `Jose871 Kub800`.
        let is_numbered = |word: &str| {
            word.trim_end_matches(|c: char| c.is_ascii_digit())
                .contains(|c: char| c.is_ascii_digit())
                || word.starts_with(|c: char| c.is_ascii_digit())
        };
        if text.contains(is_foreign)
            || cell.digits > cell.letters
            || text.split([' ', '-', ',']).any(is_numbered)
        {
            return Self::Other;
        }
        let ends_in_a_state = text.rsplit_once(", ").is_some_and(|(_, state)| {
            state.len() == 2
                && !is_listed("particle", state.to_lowercase().as_bytes())
                && !state.contains(|c: char| !c.is_ascii_uppercase())
        });
        let opens_as_a_place = cell
            .words
            .iter()
            .next()
            .is_some_and(|it| is_listed("place", it));
        if ends_in_a_state || opens_as_a_place {
            return Self::Other;
        }
        let mut first = None;
        let mut counts = [0; Part::Word as usize + 1];
        let mut has_title = false;
        for word in text.split(|c: char| !c.is_alphabetic() && !matches!(c, '\'' | '’')) {
            let is_title = word.len() <= 12 && {
                let word = word.to_lowercase();
                is_listed("title", word.as_bytes()) || is_listed("particle", word.as_bytes())
            };
            match word.chars().count() <= 1 || is_title {
                true => has_title |= !word.is_empty(),
                false => {
                    let part = Part::of(word);
                    counts[part as usize] += 1;
                    first = first.or(Some(part));
                }
            }
        }
        let [given, surnames, rare_surnames, unlisted, words] = counts;
        let is_login = cell.spaces == 0 && !text.contains(char::is_uppercase) && text.is_ascii();
        let opening = text.split([' ', '.']).next().unwrap_or_default();
        let is_initial = opening.len() == 1 && text[1..].starts_with('.');
        let opens_with_title = cell.spaces > 0
            && (is_initial || is_listed("title", opening.to_lowercase().as_bytes()));
        let is_acronym = text.len() <= 4 && !text.contains(char::is_lowercase);
        let parts = given + surnames + rare_surnames + unlisted;
        match () {
            _ if is_login && given + surnames + unlisted > 0 && cell.letters >= 3 => Self::Login,
            _ if words > 0 || is_login || text.contains('_') && given == 0 => Self::Other,
            _ if given > 0
                && (cell.spaces > 0 || text.contains('_'))
                && (parts > 1 || has_title)
                && (text.contains(',') || matches!(first, Some(Part::Given | Part::Surname))) =>
            {
                Self::Full
            }
            // `J. Smith`, `Dr Okafor`
            _ if opens_with_title && surnames + unlisted == parts && (1..=2).contains(&parts) => {
                Self::Full
            }
            _ if given > 0 && given == parts => Self::Given,
            _ if surnames > 0 && rare_surnames == 0 => Self::Surname,
            _ if unlisted > 0 && unlisted == parts && cell.digits == 0 && !is_acronym => {
                Self::Unlisted
            }
            _ => Self::Other,
        }
    }
}

impl Part {
    fn of(word: &str) -> Self {
        let entry = Key::of(word).look_up();
        let [given, surname, common, place] = [
            Column::FirstName,
            Column::Surname,
            Column::CommonWord,
            Column::Place,
        ]
        .map(|column| entry.get(column));
        let (personhood, placehood) = (entry.get(Column::Personhood), entry.get(Column::Placehood));
        let is_place = place > 0 && placehood > personhood;
        let is_everyday = common >= 3;
        let is_used_as_a_name = match common {
            0 => given > 1 || personhood == 0 || personhood >= 7,
            _ => given >= 4 || !is_everyday && personhood >= 9,
        };
        match () {
            _ if common == 5 && word.len() <= 2 && surname <= 5 => Self::Word,
            _ if given >= 5 => Self::Given,
            _ if given > 0 && !is_place && is_used_as_a_name && given + 2 >= surname => Self::Given,
            _ if surname > 0 && !is_place && (!is_everyday || surname >= 7) => Self::Surname,
            _ if surname >= 3 || given >= 3 => Self::RareSurname,
            _ if common == 0 && !is_place => Self::Unlisted,
            _ => Self::Word,
        }
    }
}
