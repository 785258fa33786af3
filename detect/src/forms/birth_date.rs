//! The date after "born on" or "date of birth is".

use std::ops::Range;

use super::lexicon::Lexicon;
use super::prose::Statement;
use super::word::{Gap, Word, value_of};

const MOST_WORDS: usize = 6;

static MONTHS: Lexicon<(), 512> = Lexicon::new(&[(
    (),
    "january, february, march, april, may, june, july, august, september, october, november, \
     december, jan, feb, mar, apr, jun, jul, aug, sep, sept, oct, nov, dec, januar, februar, märz, \
     mai, juni, juli, oktober, dezember, okt, dez, janvier, février, mars, avril, juin, juillet, \
     août, septembre, octobre, novembre, décembre, enero, febrero, marzo, abril, mayo, junio, \
     julio, agosto, septiembre, octubre, noviembre, diciembre, janeiro, fevereiro, março, maio, \
     junho, julho, setembro, outubro, novembro, dezembro, gennaio, febbraio, aprile, maggio, \
     giugno, luglio, settembre, ottobre, dicembre, januari, februari, maart, mei, augustus, maj, \
     augusti, marts, desember, stycznia, lutego, marca, kwietnia, maja, czerwca, lipca, sierpnia, \
     września, października, listopada, grudnia",
)]);

pub fn is_month(word: &Word) -> bool {
    MONTHS.get(word).is_some()
}

pub fn stated(statement: &Statement) -> Option<Range<usize>> {
    let first = past_birthplace(statement.word()?)?;
    let end = in_digits(&first).or_else(|| with_month_name(first))?;
    Some(first.start..end)
}

/// "born in Leeds on 3 May 1980", "born in May 1980".
fn past_birthplace(mut word: Word) -> Option<Word> {
    if !word.is_any(&["in", "at", "en", "em", "à"]) {
        return Some(word);
    }
    for _ in 0..MOST_WORDS {
        word = word.next().filter(|next| next.gap != Gap::Other)?;
        if word.has_digit || is_month(&word) {
            return Some(word);
        }
        if !word.is_capitalised() && !word.is_any(&["on", "am", "le", "el", "il", "op", "the"]) {
            break;
        }
    }
    None
}

fn is_day_and_month(a: u32, b: u32) -> bool {
    a.min(b) >= 1 && a.min(b) <= 12 && a.max(b) <= 31
}

/// `03/05/1980`, `3.5.80`, `1980-05-03`, `19800503`.
fn in_digits(first: &Word) -> Option<usize> {
    let a = first.number()?;
    if first.len() == 8 {
        let is_year = |year| (1900..2100).contains(&year);
        let fits = (is_year(a / 10_000) && is_day_and_month(a / 100 % 100, a % 100))
            || (is_year(a % 10_000) && is_day_and_month(a / 1_000_000, a / 10_000 % 100));
        return fits.then_some(first.end);
    }
    let second = first.next().filter(|next| next.gap.is_narrow())?;
    let third = second.next().filter(|next| next.gap == second.gap)?;
    // A time may follow, as in `1980-05-03T00:00`.
    let digits = third.leading_digits();
    let (b, c) = (second.number()?, value_of(&third.bytes()[..digits]));
    let fits = match first.is_year() {
        true => is_day_and_month(b, c),
        false => is_day_and_month(a, b) && (third.is_year() || digits == 2),
    };
    fits.then_some(third.start + digits)
}

/// A month with a day, a year or both, in any order.
fn with_month_name(mut word: Word) -> Option<usize> {
    let (mut has_day, mut has_month, mut has_year, mut end) = (false, false, false, None);
    for index in 0..MOST_WORDS {
        let is_day = word.is_ordinal()
            || word.is_any(&["1er"])
            || (word.len() <= 2 && matches!(word.number(), Some(1..=31)));
        let is_short_year = has_day && word.gap == Gap::Joint && word.len() == 2 && word.has_digit;
        let seen = match () {
            _ if word.is_year() || is_short_year => Some(&mut has_year),
            _ if is_day && !(has_month && has_year) => Some(&mut has_day),
            _ if is_month(&word) => Some(&mut has_month),
            _ if index > 0 && word.is_any(&["of", "the", "de", "del"]) => None,
            _ => break,
        };
        if let Some(seen) = seen {
            if std::mem::replace(seen, true) {
                break;
            }
            end = Some(word.end);
        }
        let Some(next) = word.next().filter(|next| next.gap != Gap::Other) else {
            break;
        };
        word = next;
    }
    end.filter(|_| has_month && (has_day || has_year))
}
