//! Thai, which puts spaces between clauses and after each part of a name, but not between words.
//! A name follows a title, or is listed; what reads as everyday words is not one.

use std::ops::Range;

use super::passage::{Expected, Passage, after_space, is_space, leading, prefixes};
use super::phrases::{Phrases, phrases};
use super::table::{FREQUENT, GIVEN, Key, List, PLACE, SURNAME, WORD};
use super::{Reading, Script};

/// In characters, of which vowel and tone marks are many.
const LONGEST_GIVEN: usize = 14;
const LONGEST_SURNAME: usize = 22;
const LONGEST_WORD: usize = 16;

pub const TITLES: Phrases = phrases!(
    "นาย นาง นางสาว น.ส. ด.ช. ด.ญ. เด็กชาย เด็กหญิง คุณ ดร. นพ. พญ. น.พ. พ.ญ. ผศ. รศ. นายแพทย์ แพทย์หญิง
    พล.อ. พล.ท. พล.ต. พ.อ. พ.ท. พ.ต. ร.อ. ร.ท. ร.ต. พล.ต.อ. พล.ต.ท. พล.ต.ต. พ.ต.อ. พ.ต.ท. พ.ต.ต. ร.ต.อ. ร.ต.ท. ร.ต.ต. ด.ต. ม.ร.ว."
);
/// Often follow a given name with no space.
const FOLLOWERS: Phrases =
    phrases!("ครับ ค่ะ คะ กล่าว ได้ ว่า และ ที่ จะ เป็น ยัง ซึ่ง โทร แจ้ง บอก ไม่ ให้ เคย");
const THINGS: Phrases = phrases!("บริษัท ร้าน ถนน ซอย โรงเรียน โรงพยาบาล วัด หมู่บ้าน มูลนิธิ");

pub fn read(passage: &Passage, at: usize) -> Reading {
    let (before, rest) = passage.text.split_at(at);
    let name = match TITLES.opening(rest) {
        // `นาย` also counts officers, and is inside "June".
        Some(_)
            if THINGS.closes(before)
                || before.ends_with("มิถุ")
                || before.ends_with(|c: char| c.is_ascii_digit()) =>
        {
            None
        }
        Some(length) => match word_length(rest).filter(|&word| word > length) {
            Some(word) if !is_listed(&rest[length..]) => return Reading::Skip(word),
            _ => titled_name(passage, at, length),
        },
        None if !before.ends_with(is_thai) || before.ends_with("ชื่อ") => {
            untitled_name(passage, at)
        }
        None => None,
    };
    name.map_or(Reading::Skip(0), Reading::Name)
}

fn titled_name(passage: &Passage, at: usize, title_length: usize) -> Option<Range<usize>> {
    let text = passage.text;
    let (title, rest) = text[at..].split_at(title_length);
    // It also means "you", and `นาย` and `นาง` "he" and "she".
    let is_sure = title != "คุณ" && (title.contains('.') || !rest.starts_with(is_space));
    let rest = after_space(rest);
    if TITLES
        .opening(rest)
        .is_some_and(|length| rest[..length].contains('.'))
    {
        return None;
    }
    let name = name_from(text, text.len() - rest.len(), is_sure)?;
    let (given, surname) = text[name.clone()].split_once(is_space).unzip();
    let given = given.unwrap_or(&text[name.clone()]);
    let is_plain = || {
        is_prose(given)
            && !is_listed(given)
            && surname.is_none_or(|surname| word_count(surname).is_some_and(|words| words != 2))
    };
    (title.contains('.') || !is_plain()).then_some(name)
}

fn untitled_name(passage: &Passage, start: usize) -> Option<Range<usize>> {
    let text = passage.text;
    let given = chunk(&text[start..], LONGEST_GIVEN);
    let marks = given
        .map(|given| List::Words.marks(given))
        .unwrap_or_default();
    let expected = passage.expected(start);
    if expected >= Expected::Party {
        return name_from(text, start, expected == Expected::Name);
    }
    if THINGS.closes(super::passage::before_space(&text[..start])) {
        return None;
    }
    let end = start + given?.len();
    let surname = surname_at(text, end);
    let name = start..surname.clone().map_or(end, |surname| surname.end);
    let is_a_name = match surname {
        Some(surname) if List::Words.marks(&text[surname.clone()]).any(SURNAME) => {
            marks.any(GIVEN) || !is_prose(given?)
        }
        Some(_) => marks.any(GIVEN) && !marks.any(WORD),
        None => marks.any(GIVEN) && !marks.any(WORD) && passage.is_only(&name),
    };
    is_a_name.then_some(name)
}

fn name_from(text: &str, start: usize, is_sure: bool) -> Option<Range<usize>> {
    let rest = &text[start..];
    if !rest.starts_with(|c| matches!(c, 'ก'..='ฮ' | 'เ'..='ไ')) || ends_a_name(rest) {
        return None;
    }
    let letters = leading(rest, LONGEST_GIVEN, is_thai);
    let is_a_name = |given: &str| {
        let marks = List::Words.marks(given);
        marks.any(GIVEN) && (is_sure || !marks.any(WORD))
            || given.chars().count() > 2
                && !marks.any(PLACE)
                && (!is_prose(given) || is_sure && !opens_with_frequent_word(given))
                && (is_sure || !opens_with_frequent_word(given) && given.chars().count() < 10)
    };
    let followed = prefixes(letters).find(|given| {
        (FOLLOWERS.opens(&rest[given.len()..]) || ends_a_name(&rest[given.len()..]))
            && is_a_name(given)
            && (is_sure || is_listed(given))
    });
    if let Some(given) = followed {
        return Some(start..start + given.len());
    }
    if let Some(given) = chunk(rest, LONGEST_GIVEN).filter(|given| is_a_name(given)) {
        let end = start + given.len();
        let surname = surname_at(text, end);
        let is_enough = is_sure || is_listed(given) || surname.is_some();
        return is_enough.then(|| start..surname.map_or(end, |surname| surname.end));
    }
    listed_length(rest).map(|length| start..start + length)
}

/// The surname after a given name that ends at `end`.
fn surname_at(text: &str, end: usize) -> Option<Range<usize>> {
    let gap = leading(&text[end..], 2, is_space);
    let (start, rest) = (end + gap.len(), &text[end + gap.len()..]);
    let letters = leading(rest, LONGEST_SURNAME, is_thai);
    let surname = prefixes(letters)
        .skip(2)
        .find(|surname| ends_a_name(&rest[surname.len()..]))
        .or_else(|| chunk(rest, LONGEST_SURNAME))?;
    let marks = List::Words.marks(surname);
    let is_a_surname = marks.any(SURNAME)
        || !marks.any(FREQUENT | PLACE)
            && !NOT_SURNAMES.opens(surname)
            && !FOLLOWERS.opens(surname)
            && !TITLES.opens(surname)
            && word_count(surname).is_none_or(|words| words < 4);
    (!gap.is_empty()
        && is_a_surname
        && surname.chars().count() > 2
        && !rest[surname.len()..].starts_with(['.', ':']))
    .then_some(start..start + surname.len())
}

/// Whether `text` opens with a word that is too long to be in a name by chance.
fn ends_a_name(text: &str) -> bool {
    let length = NOT_SURNAMES.opening(text).max(FOLLOWERS.opening(text));
    length.is_some_and(|length| {
        text[..length].chars().count() > 2 && !matches!(&text[..length], "การ" | "รอง" | "ของ")
    })
}

/// Often open the clause after a name.
const NOT_SURNAMES: Phrases = phrases!(
    "อายุ อดีต ผู้ รอง ประธาน หัวหน้า รัฐมนตรี เลขา โฆษก กรรมการ อธิบดี ปลัด สมาชิก นัก เจ้าของ เจ้าหน้าที่ พร้อม หรือ แต่ เพื่อ เพราะ เมื่อ
    โดย จาก กับ ของ ใน ก็ จึง ต้อง กำลัง แล้ว การ ความ ขอ ระบุ เปิดเผย ยืนยัน อยู่ เบอร์ ติดต่อ สั่ง กรุณา สวัสดี ยินดี วันที่ นะ ชาว จังหวัด อำเภอ นายก ทนาย"
);

/// The letters up to the next space or mark, unless there are more than `most`.
fn chunk(text: &str, most: usize) -> Option<&str> {
    let letters = leading(text, most, is_thai);
    (!letters.is_empty() && !text[letters.len()..].starts_with(is_thai)).then_some(letters)
}

/// The length of each word or name with one of `marks` that `text` starts with.
fn lengths(text: &str, marks: u8) -> impl Iterator<Item = usize> {
    let mut key = Key::EMPTY;
    leading(text, LONGEST_WORD, is_thai)
        .char_indices()
        .filter_map(move |(at, c)| {
            key = key.then(c);
            let end = at + c.len_utf8();
            let ends_a_syllable =
                !text[end..].starts_with(|c| matches!(c, 'ะ'..='\u{E3A}' | '\u{E47}'..='\u{E4E}'));
            (ends_a_syllable && List::Words.marks_of(key).any(marks)).then_some(end)
        })
}

fn word_length(text: &str) -> Option<usize> {
    lengths(text, WORD).last()
}

fn listed_length(text: &str) -> Option<usize> {
    lengths(text, GIVEN)
        .last()
        .filter(|&length| word_length(text).is_none_or(|word| word < length))
}

fn is_listed(text: &str) -> bool {
    listed_length(text).is_some()
}

fn opens_with_frequent_word(text: &str) -> bool {
    lengths(text, FREQUENT).next().is_some()
}

fn is_prose(letters: &str) -> bool {
    word_count(letters).is_some()
}

/// The fewest everyday words that `letters` can be read as.
fn word_count(letters: &str) -> Option<u8> {
    const WIDTH: usize = 'ก'.len_utf8();
    let mut counts = [None::<u8>; LONGEST_SURNAME + 1];
    counts[0] = Some(0);
    for (at, _) in letters.char_indices() {
        let Some(count) = *counts.get(at / WIDTH)? else {
            continue;
        };
        for length in lengths(&letters[at..], WORD) {
            let reached = counts.get_mut((at + length) / WIDTH)?;
            *reached = Some(reached.map_or(count + 1, |known| known.min(count + 1)));
        }
    }
    *counts.get(letters.len() / WIDTH)?
}

fn is_thai(c: char) -> bool {
    Script::Thai.has(c)
}
