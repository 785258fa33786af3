//! Arabic, Hebrew and Hindi. Many of their names are everyday words too, so each word and each cue
//! earns points, and a name needs several.

use std::ops::Range;

use super::languages::Language;
use super::passage::{Expected, Passage, is_space, leading, trailing};
use super::phrases::Phrases;
use super::table::{FREQUENT, GIVEN, Key, List, Marks, PLACE, POPULAR, SURNAME, WORD};
use super::{Reading, Script};

const ENOUGH: u32 = 4;
/// What a popular name earns that is no everyday word.
const SURE: u32 = 3;
/// What a title or a label earns.
const TITLE: u32 = 3;
const MOST_WORDS: usize = 6;
const LONGEST_WORD: usize = 24;

#[derive(Clone, Copy)]
struct Word<'a> {
    text: &'a str,
    start: usize,
    key: Key,
    marks: Marks,
}

impl<'a> Word<'a> {
    fn new(text: &'a str, start: usize) -> Self {
        let key = Key::of(text);
        // "On" folds to the name Ali.
        let marks = List::Words.marks_of(if text == "على" {
            Key::of("في")
        } else {
            key
        });
        Self {
            text,
            start,
            key,
            marks,
        }
    }

    fn end(&self) -> usize {
        self.start + self.text.len()
    }

    /// What it earns as a listed name of one of these `kinds`.
    fn points(&self, kinds: u8) -> Option<u32> {
        let is_popular = self.marks.any(POPULAR);
        if !self.marks.any(kinds) || self.marks.any(FREQUENT) && !is_popular {
            return None;
        }
        let is_doubtful = self.marks.any(WORD | PLACE) || self.text.chars().nth(2).is_none();
        let is_rare_enough = !self.marks.any(FREQUENT);
        Some(2 * u32::from(!is_doubtful) + u32::from(is_popular && is_rare_enough))
    }
}

struct Reader<'a> {
    language: &'a Language,
    passage: &'a Passage<'a>,
}

pub fn read(language: &Language, passage: &Passage, at: usize) -> Reading {
    let reader = Reader { language, passage };
    let word = reader.word_at(at);
    reader
        .name_from(word)
        .map_or(Reading::Skip(word.text.len()), Reading::Name)
}

impl<'a> Reader<'a> {
    fn name_from(&self, word: Word<'a>) -> Option<Range<usize>> {
        let language = self.language;
        if self.is_in(&language.titles, word) || self.is_in(&language.leads, word) {
            return None;
        }
        let (first, listed) = self.opening(word)?;
        let cue = self.points_before(word)?;
        let is_a_nationality = first.text.starts_with("ال") && first.text.ends_with('ي');
        let is_supported = cue >= TITLE
            || !is_a_nationality && (listed.is_some() || self.may_open_unlisted(first));
        if !is_supported || self.opens_a_place(first) {
            return None;
        }
        let (mut last, opening) = self.first_part(first, listed.unwrap_or(1), cue)?;
        let mut points = opening + cue;
        for _ in 1..MOST_WORDS {
            let lacks_surname =
                last.start == first.start || language.middle_names.has_key(last.key);
            let Some((next, earned)) =
                self.continuation(last, lacks_surname && opening + cue >= ENOUGH - 1, cue)
            else {
                break;
            };
            (last, points) = (next, points + earned);
        }
        let name = first.start..last.end();
        let after = self.word_after(name.end);
        let is_before = |words: &Phrases| after.is_some_and(|after| words.has_key(after.key));
        let is_long = self.passage.text[name.clone()].chars().nth(3).is_some();
        let closing =
            u32::from(is_before(&language.followers) || is_long && self.passage.is_only(&name));
        let opens_well = opening + closing > 0 || cue >= TITLE;
        (opens_well && points + closing >= ENOUGH && !is_before(&language.things_after))
            .then_some(name)
    }

    /// The last word of the given name, and what that name earns.
    fn first_part(&self, first: Word<'a>, points: u32, cue: u32) -> Option<(Word<'a>, u32)> {
        if self.language.openers.has_key(first.key) {
            let last = self.word_after(first.end())?;
            let is_bound = last.text.starts_with("ال") || last.points(GIVEN | SURNAME).is_some();
            return (is_bound && !last.marks.any(PLACE)).then_some((last, SURE));
        }
        // Or a rare name and any unlisted word after it would be enough.
        let is_weak = self.language.is_well_listed && cue == 0 && !first.marks.any(POPULAR);
        Some((first, if is_weak { points.min(1) } else { points }))
    }

    /// The word without its clitic, and its points if it is listed.
    fn opening(&self, word: Word<'a>) -> Option<(Word<'a>, Option<u32>)> {
        if word.marks.any(GIVEN | SURNAME) || self.language.openers.has_key(word.key) {
            let as_surname = || word.points(SURNAME).map(|points| points.min(2));
            let is_opener = self.language.openers.has_key(word.key);
            return match word.points(GIVEN) {
                _ if is_opener => Some((word, Some(0))),
                Some(points) => Some((word, Some(points))),
                None if word.marks.any(POPULAR) => Some((word, Some(as_surname()?.min(1)))),
                None => as_surname().map(|_| (word, None)),
            };
        }
        let bare = word.text.strip_prefix(self.language.clitics);
        let bare = bare.map(|bare| Word::new(bare, word.end() - bare.len()));
        match bare.filter(|_| word.marks.is_empty()) {
            Some(bare) if bare.marks.all(GIVEN | POPULAR) => {
                Some((bare, Some(bare.points(GIVEN)?)))
            }
            Some(bare) if self.language.openers.has_key(bare.key) => Some((bare, Some(0))),
            _ => self.is_unknown(word).then_some((word, None)),
        }
    }

    /// `خان يونس`, a town, is made of two names.
    fn opens_a_place(&self, first: Word) -> bool {
        let pair = |second: Word| &self.passage.text[first.start..second.end()];
        self.word_after(first.end())
            .is_some_and(|second| List::Words.marks(pair(second)).any(PLACE))
    }

    /// Any word may stand before a name, so an unlisted one needs a middle name after it, or to stand
    /// between an office and a listed name.
    fn may_open_unlisted(&self, first: Word) -> bool {
        let language = self.language;
        let is_led = || {
            self.word_before(first.start)
                .is_some_and(|word| self.is_in(&language.leads, word))
        };
        self.word_after(first.end())
            .is_some_and(|next| match next.points(GIVEN | SURNAME) {
                Some(SURE) if language.middle_names.has_key(next.key) => true,
                Some(2..) => language.is_well_listed && is_led(),
                _ => false,
            })
    }

    /// The last word of the next part of a name, and what that part earns.
    fn continuation(&self, last: Word, wants_surname: bool, cue: u32) -> Option<(Word<'a>, u32)> {
        let language = self.language;
        let next = self.word_after(last.end())?;
        if language.links.has_key(next.key) || language.openers.has_key(next.key) {
            let linked = self.word_after(next.end())?;
            if language.openers.has_key(linked.key) {
                return Some((self.word_after(linked.end())?, SURE));
            }
            let is_opener = language.openers.has_key(next.key);
            let unlisted =
                (is_opener || language.is_well_listed && self.is_unknown(linked)).then_some(1);
            return Some((linked, 1 + linked.points(GIVEN | SURNAME).max(unlisted)?));
        }
        if [&language.followers, &language.things_after, &language.leads]
            .iter()
            .any(|words| words.has_key(next.key))
        {
            return None;
        }
        match next.points(GIVEN | SURNAME) {
            Some(0) if next.marks.any(FREQUENT) || !wants_surname => None,
            Some(points) => Some((next, points)),
            None if matches!(next.text, "الدين" | "الله") => Some((next, 1)),
            None if wants_surname && self.is_unknown(next) => {
                let after = self.word_after(next.end());
                let is_closed = after.is_none_or(|after| {
                    after.marks.any(FREQUENT) || language.followers.has_key(after.key)
                });
                let is_inflected =
                    language.inflections.opens(next.text) && !next.text.ends_with('ي');
                (!is_inflected && (language.is_well_listed || is_closed || cue >= TITLE))
                    .then_some((next, 1))
            }
            None => None,
        }
    }

    /// What the words before earn; nothing at all if they speak of a thing.
    fn points_before(&self, word: Word) -> Option<u32> {
        let language = self.language;
        let previous = self.word_before(word.start);
        let earlier = previous.and_then(|previous| self.word_before(previous.start));
        let is = |word: Option<Word>, phrases| word.is_some_and(|word| self.is_in(phrases, word));
        let (is_titled, is_led) = (
            is(previous, &language.titles),
            is(previous, &language.leads),
        );
        let is_inside = || {
            let is_part = |word: Word| word.marks.any(GIVEN) || language.links.has_key(word.key);
            is_titled || is_led || previous.is_some_and(is_part)
        };
        if is(previous, &language.things_before)
            || is(earlier, &language.things_before) && is_inside()
        {
            return None;
        }
        match self.passage.expected(word.start) {
            Expected::Thing => None,
            Expected::Name => Some(TITLE),
            _ if is_titled => Some(TITLE),
            Expected::Party => Some(2),
            Expected::Anything => Some(u32::from(is_led || is(earlier, &language.leads))),
        }
    }

    fn is_in(&self, phrases: &Phrases, word: Word) -> bool {
        phrases.has_key(word.key)
            || !word.marks.any(GIVEN | SURNAME)
                && word
                    .text
                    .strip_prefix(['و', 'ب', 'ل', 'ו', 'ב', 'ל', 'ה'])
                    .is_some_and(|bare| phrases.has(bare))
    }

    /// Neither it nor its stem is an everyday word.
    fn is_unknown(&self, word: Word) -> bool {
        let Language {
            prefixes, suffixes, ..
        } = self.language;
        let stems = prefixes
            .iter()
            .filter_map(|prefix| word.text.strip_prefix(prefix));
        let mut stems = stems.chain(
            suffixes
                .iter()
                .filter_map(|suffix| word.text.strip_suffix(suffix)),
        );
        word.marks.is_empty()
            && word.text.chars().nth(2).is_some()
            && !stems.any(|stem| List::Words.marks(stem).any(WORD | PLACE))
    }

    fn is_letter(&self, c: char) -> bool {
        let script = self.language.script;
        script.has(c)
            || matches!(
                (script, c),
                (Script::Hebrew, '"' | '״' | '\'') | (_, '\u{200C}' | '\u{200D}')
            )
    }

    fn word_at(&self, at: usize) -> Word<'a> {
        let word = leading(&self.passage.text[at..], LONGEST_WORD, |c| {
            self.is_letter(c)
        });
        // Quotes abbreviate or change a sound inside a Hebrew word, but at its end only in "-vich".
        let word = if word.ends_with("ץ'") {
            word
        } else {
            word.trim_end_matches(['"', '״', '\''])
        };
        Word::new(word, at)
    }

    fn word_after(&self, end: usize) -> Option<Word<'a>> {
        let text = self.passage.text;
        let rest = text[end..].strip_prefix(|c| is_space(c) || matches!(c, '-' | '־'))?;
        rest.starts_with(|c| self.language.script.has(c))
            .then(|| self.word_at(text.len() - rest.len()))
    }

    fn word_before(&self, start: usize) -> Option<Word<'a>> {
        let text = &self.passage.text[..start];
        let gap = trailing(text, 3, |c| is_space(c) || matches!(c, '.' | '/' | '॰'));
        let end = start - gap.len();
        let word =
            trailing(&text[..end], LONGEST_WORD, |c| self.is_letter(c)).trim_start_matches('"');
        let is_another_sentence = gap.contains('.') && word.chars().nth(4).is_some();
        (!word.is_empty() && !is_another_sentence).then(|| Word::new(word, end - word.len()))
    }
}
