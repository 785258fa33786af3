//! Tables of words and phrases, built by the compiler and searched by a word's hash.

use super::word::Word;

pub const EMPTY: u64 = 0xCBF2_9CE4_8422_2325;

/// Setting the bit 0x20 folds the case of ASCII and of Latin-1's letters in UTF-8.
pub const fn mix(hash: u64, byte: u8) -> u64 {
    (hash ^ (byte | 0x20) as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

#[derive(Clone, Copy)]
struct Slot<T> {
    /// Stands for the text, which is not kept. 0 in an empty slot.
    mark: u32,
    meaning: Option<T>,
    starts_a_phrase: bool,
}

/// `SLOTS` is a power of two.
pub struct Lexicon<T, const SLOTS: usize>([Slot<T>; SLOTS]);

impl<T: Copy, const SLOTS: usize> Lexicon<T, SLOTS> {
    /// Each list has commas between its phrases, and one space between a phrase's words.
    pub const fn new(lists: &[(T, &str)]) -> Self {
        let empty = Slot {
            mark: 0,
            meaning: None,
            starts_a_phrase: false,
        };
        let (mut table, mut list, mut entries) = (Self([empty; SLOTS]), 0, 0);
        while list < lists.len() {
            let (meaning, text) = (lists[list].0, lists[list].1.as_bytes());
            let (mut at, mut hash) = (0, EMPTY);
            while at <= text.len() {
                let b = if at < text.len() { text[at] } else { b',' };
                if b != b',' && b != b' ' {
                    hash = mix(hash, b);
                } else if hash != EMPTY {
                    let slot = &mut table.0[table.place(hash)];
                    entries += (slot.mark == 0) as usize;
                    assert!(entries * 2 <= SLOTS, "the table needs more slots");
                    slot.mark = mark(hash);
                    if b == b' ' {
                        slot.starts_a_phrase = true;
                        hash = mix(hash, b' ');
                    } else {
                        assert!(slot.meaning.is_none(), "a phrase is listed twice");
                        slot.meaning = Some(meaning);
                        hash = EMPTY;
                    }
                }
                at += 1;
            }
            list += 1;
        }
        table
    }

    const fn place(&self, hash: u64) -> usize {
        let mut place = (hash >> 52) as usize % SLOTS;
        while self.0[place].mark != 0 && self.0[place].mark != mark(hash) {
            place = (place + 1) % SLOTS;
        }
        place
    }

    pub fn get(&self, word: &Word) -> Option<T> {
        self.0[self.place(word.hash)].meaning
    }

    /// The meaning and last word of the longest phrase that starts with `first`.
    #[inline]
    pub fn phrase<'a>(&self, first: &Word<'a>) -> Option<(T, Word<'a>)> {
        let mut slot = self.0[self.place(first.hash)];
        if slot.mark == 0 {
            return None;
        }
        let (mut word, mut hash) = (*first, first.hash);
        let mut longest = slot.meaning.map(|meaning| (meaning, word));
        while slot.starts_a_phrase
            && let Some(next) = word.next().filter(|next| next.gap.is_narrow())
        {
            hash = (next.bytes().iter()).fold(mix(hash, b' '), |hash, &b| mix(hash, b));
            (word, slot) = (next, self.0[self.place(hash)]);
            longest = slot.meaning.map(|meaning| (meaning, word)).or(longest);
        }
        longest
    }
}

const fn mark(hash: u64) -> u32 {
    (hash >> 20) as u32 | 1
}
