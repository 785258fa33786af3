//! What is known about some 105,000 names, words and characters, in a table that is read in place.
//! `detect/training/other_scripts.py` writes it, and must fold and hash as this file does.
//!
//! It is made of big-endian numbers of three bytes: first where each bucket starts, then the
//! entries, each a value under a fingerprint of its word, sorted within their bucket.

static TABLE: &[u8] = include_bytes!("../../data/other_scripts.bin");

const BUCKET_BITS: u32 = 13;
const FINGERPRINT_BITS: u32 = 18;
const VALUE_BITS: u32 = 6;

pub const GIVEN: u8 = 1;
pub const SURNAME: u8 = 2;
/// Many people bear it.
pub const POPULAR: u8 = 4;
/// An everyday word, whether or not it is a name too.
pub const WORD: u8 = 8;
pub const FREQUENT: u8 = 16;
pub const PLACE: u8 = 32;

#[derive(Clone, Copy)]
pub enum List {
    /// Of every language whose script tells it from the others.
    Words = 1,
    Chinese,
    Japanese,
    ChineseSurname,
    ChineseGiven,
    /// The characters that spell foreign names.
    ChineseForeign,
    JapaneseGiven,
}

#[derive(Clone, Copy, Default)]
pub struct Marks(u8);

impl Marks {
    pub fn any(self, marks: u8) -> bool {
        self.0 & marks != 0
    }

    pub fn all(self, marks: u8) -> bool {
        self.0 & marks == marks
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }
}

impl List {
    pub fn marks(self, word: &str) -> Marks {
        self.marks_of(Key::of(word))
    }

    pub fn marks_of(self, key: Key) -> Marks {
        Marks(self.value(key).unwrap_or(0))
    }

    /// How much likelier `text` is in this part of a name than in prose, in quarters of a unit of log-odds.
    pub fn odds(self, text: &str) -> Option<i32> {
        self.value(Key::of(text)).map(|value| i32::from(value) - 32)
    }

    fn value(self, key: Key) -> Option<u8> {
        let number = |&[a, b, c]: &[u8; 3]| u32::from_be_bytes([0, a, b, c]) as usize;
        let hash = (key.mix(self as u32).0 >> (64 - BUCKET_BITS - FINGERPRINT_BITS)) as usize;
        let (bucket, fingerprint) = (hash >> FINGERPRINT_BITS, hash % (1 << FINGERPRINT_BITS));
        let (starts, entries) = TABLE
            .as_chunks()
            .0
            .split_at_checked((1 << BUCKET_BITS) + 1)?;
        let entries = entries.get(number(&starts[bucket])..number(&starts[bucket + 1]))?;
        let found = entries.binary_search_by_key(&fingerprint, |entry| number(entry) >> VALUE_BITS);
        Some(entries[found.ok()?][2] % (1 << VALUE_BITS))
    }
}

/// A word's hash, which ignores vowel points and the variants of a letter that writers mix up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Key(pub u64);

impl Key {
    pub const EMPTY: Self = Self(0);

    pub fn of(word: &str) -> Self {
        word.chars().fold(Self::EMPTY, Self::then)
    }

    pub const fn then(self, letter: char) -> Self {
        let folded = match letter {
            '\u{1000}'..='\u{1FFF}' | '\u{2100}'.. => letter,
            '\u{591}'..='\u{5C7}' | '׳' | '\'' | '’' => return self,
            '\u{640}' | '\u{64B}'..='\u{65F}' | '\u{93C}' | '\u{200C}' | '\u{200D}' => return self,
            '״' => '"',
            'أ' | 'إ' | 'آ' | 'ٱ' => 'ا',
            'ى' | 'ی' => 'ي',
            'ة' => 'ه',
            'ک' => 'ك',
            '\u{901}' => '\u{902}',
            'ё' => 'е',
            'ά' => 'α',
            'έ' => 'ε',
            'ή' => 'η',
            'ί' | 'ϊ' | 'ΐ' => 'ι',
            'ό' => 'ο',
            'ύ' | 'ϋ' => 'υ',
            'ώ' => 'ω',
            'ς' => 'σ',
            _ => letter,
        };
        self.mix(folded as u32)
    }

    const fn mix(self, code: u32) -> Self {
        Self((self.0 ^ self.0 >> 32 ^ code as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15))
    }
}
