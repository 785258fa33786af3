//! Describes a word by itself, its neighbours and the run of capitalised words it stands in.
//!
//! Each feature is hashed to one of 65,536 weights. Any change here, even to the order of the
//! features, needs the model retrained with `detect/training/rebuild`.

use super::lexicon::Column::{self, *};
use super::words::{Caseless, Gap, Shape, Word, Words};

/// How many words are seen on each side.
const REACH: usize = 4;
/// How many are read at a time.
const BATCH: usize = 16;

pub struct Window<'a> {
    words: &'a [Word; 2 * REACH + 1],
    /// Where a text has no capitals, or nothing else, letter case says nothing.
    caseless: bool,
}

pub fn for_each_window(text: &[u8], visit: impl FnMut(&Window)) {
    for_each_window_with(text, Caseless::Skipped, visit);
}

pub fn for_each_window_with(text: &[u8], letters: Caseless, mut visit: impl FnMut(&Window)) {
    let caseless =
        !text.iter().any(u8::is_ascii_uppercase) || !text.iter().any(u8::is_ascii_lowercase);
    let mut reader = Words::new(text, letters);
    let mut batch = [Word::default(); BATCH + 2 * REACH];
    reader.fill(&mut batch[REACH..]);
    loop {
        for words in batch.array_windows() {
            let window = Window { words, caseless };
            if window.word().shape == Shape::Edge {
                return;
            }
            visit(&window);
        }
        batch.copy_within(BATCH.., 0);
        reader.fill(&mut batch[2 * REACH..]);
    }
}

/// Numbers the features as they are added, so that equal values of two features stay apart.
struct Hasher<F> {
    count: u64,
    emit: F,
}

impl<F: FnMut(u16)> Hasher<F> {
    #[inline]
    fn add<const N: usize>(&mut self, values: [u32; N]) {
        self.count += 1;
        let hash = values.into_iter().fold(self.count << 40, |hash, value| {
            (hash.rotate_left(29) ^ u64::from(value)).wrapping_mul(0x9E37_79B9_7F4A_7C15)
        });
        (self.emit)((hash >> 48) as u16);
    }
}

fn marks(gap: Gap) -> u32 {
    u32::from_le_bytes([
        gap.first,
        gap.last,
        u8::from(gap.spaced && gap.first != 0),
        0,
    ])
}

fn get(word: &Word, column: Column) -> u32 {
    word.entry.get(column)
}

/// A coarse reading of a word, for features that pair two words.
fn kind(word: &Word) -> u32 {
    match word.shape {
        Shape::Edge | Shape::Number | Shape::Code | Shape::Initial => 16 + word.shape as u32,
        _ if get(word, Personhood) == 0 => u32::from(get(word, FirstName) + get(word, Surname) > 0),
        _ if get(word, Placehood) > get(word, Personhood).max(8) => 2,
        _ => 3 + get(word, Personhood) / 3,
    }
}

impl Window<'_> {
    pub fn word(&self) -> &Word {
        &self.words[REACH]
    }

    pub fn previous(&self) -> &Word {
        &self.words[REACH - 1]
    }

    /// Whether the word at `index` is in one run with the word before it.
    #[inline(always)]
    fn runs_on(&self, index: usize) -> bool {
        let (previous, word) = (&self.words[index - 1], &self.words[index]);
        let counts = |word: &Word| {
            if self.caseless {
                word.could_be_a_name()
            } else {
                word.is_capitalised()
            }
        };
        word.continues(previous) && counts(word) && counts(previous)
    }

    pub fn features(&self, emit: impl FnMut(u16)) {
        let mut out = Hasher { count: 0, emit };
        let (words, word) = (self.words, self.word());
        let head = (2..=REACH)
            .rev()
            .find(|&index| !self.runs_on(index))
            .unwrap_or(1);
        let tail = (REACH..2 * REACH - 1)
            .find(|&index| !self.runs_on(index + 1))
            .unwrap_or(2 * REACH - 1);
        let (before, after) = (&words[head - 1], &words[tail + 1]);

        let opens = self.previous().shape == Shape::Edge
            || matches!(word.gap.first, b'.' | b'!' | b'?' | b'\n');
        let case = word.shape as u32 * 4 + u32::from(self.caseless) * 2 + u32::from(opens);
        let whole_value = u32::from(
            before.shape == Shape::Edge && after.shape == Shape::Edge && after.gap.first == 0,
        );
        let place = u32::from(head < REACH) * 2 + u32::from(tail > REACH);
        let layout = place * 2 + whole_value;
        let len = (tail - head) as u32;

        out.add([case, layout]);
        out.add([layout, len]);
        out.add([word.key.id()]);
        out.add([word.shape as u32, (word.end - word.start).min(12) as u32]);
        for column in [
            FirstName,
            Surname,
            CommonWord,
            Place,
            CapitalLeaning,
            Frequency,
            Personhood,
            Placehood,
        ] {
            out.add([get(word, column)]);
            out.add([get(word, column), case]);
            out.add([get(word, column), layout]);
        }
        out.add([get(word, BroadCluster)]);
        out.add([get(word, NarrowCluster)]);
        out.add([get(word, FirstName), get(word, Surname)]);
        out.add([get(word, Personhood) / 2, get(word, Placehood) / 2]);
        out.add([get(word, Personhood) / 2, get(word, Frequency)]);
        out.add([
            get(word, FirstName).max(get(word, Surname)),
            get(word, Place),
            get(word, Frequency) / 2,
        ]);
        let rare = u32::from(get(word, Frequency) < 3);
        for letters in [0xFF, 0xFFFF, 0xFF_FFFF, 0xFFFF_FFFF] {
            out.add([(word.key.tail & letters) * rare]);
        }

        for (near, far, gap, far_gap, joined) in [
            (
                &words[REACH - 1],
                &words[REACH - 2],
                word.gap,
                words[REACH - 1].gap,
                head < REACH,
            ),
            (
                &words[REACH + 1],
                &words[REACH + 2],
                words[REACH + 1].gap,
                words[REACH + 2].gap,
                tail > REACH,
            ),
        ] {
            let joined = u32::from(joined);
            out.add([marks(gap), near.shape as u32]);
            out.add([
                marks(gap),
                near.shape as u32,
                marks(far_gap),
                far.shape as u32,
            ]);
            out.add([near.key.id(), u32::from(gap.first)]);
            out.add([kind(word), kind(near), joined, u32::from(gap.first)]);
            out.add([near.key.id(), kind(far), far.shape as u32]);
            out.add([far.key.id()]);
            out.add([get(far, BroadCluster)]);
            out.add([get(near, BroadCluster), joined]);
            out.add([get(near, NarrowCluster), joined]);
            for column in [FirstName, Surname, CommonWord, Personhood, Placehood] {
                out.add([get(near, column) * joined, joined]);
            }
            out.add([(near.key.tail & 0xFF_FFFF) * joined]);
            out.add([
                kind(word),
                kind(near),
                joined,
                whole_value,
                u32::from(gap.first),
            ]);
        }
        let (previous, next) = (&words[REACH - 1], &words[REACH + 1]);
        out.add([
            get(previous, FirstName),
            get(word, Surname) / 2,
            u32::from(head < REACH),
        ]);
        out.add([
            get(word, FirstName),
            get(next, Surname) / 2,
            u32::from(tail > REACH),
        ]);

        // "Lake Anna Marie" and "Ann Taylor Stores" are told by the ends of the run.
        for (end, outside, gap) in [(head, before, words[head].gap), (tail, after, after.gap)] {
            let apart = u32::from(end != REACH);
            out.add([words[end].key.id() * apart]);
            out.add([get(&words[end], NarrowCluster) * apart]);
            out.add([kind(&words[end]), apart, len]);
            out.add([outside.key.id(), u32::from(gap.first)]);
            out.add([get(outside, NarrowCluster), u32::from(gap.first != 0)]);
            out.add([marks(gap), outside.shape as u32, kind(outside)]);
        }
        let alone = |index: usize| u32::from(words[index].shape == Shape::Edge);
        let short = alone(0) * alone(2 * REACH);
        out.add([
            short,
            marks(word.gap),
            marks(next.gap),
            alone(REACH - 1),
            alone(REACH + 1),
        ]);
        out.add([
            short,
            u32::from(words.iter().any(|word| word.shape == Shape::Number)),
            whole_value,
        ]);
        out.add([before.key.id(), after.key.id()]);
    }
}
