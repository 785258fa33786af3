//! What is known about each of some 380,000 words, in a hash table that is read in place.
//!
//! A slot is eight little-endian bytes: 40 bits of `Entry` under a 24-bit fingerprint of the word.
//! The words themselves are not stored. Empty slots are zero, and probing is linear.

static TABLE: &[u8] = include_bytes!("../data/lexicon.bin");

const ENTRY_BITS: u32 = 40;
/// The width of each column, in the order of `Column`.
const WIDTHS: [u32; COLUMNS] = [3, 3, 3, 2, 3, 3, 4, 4, 6, 9];
const SHIFTS: [u32; COLUMNS] = {
    let (mut shifts, mut column) = ([0; COLUMNS], 1);
    while column < COLUMNS {
        shifts[column] = shifts[column - 1] + WIDTHS[column - 1];
        column += 1;
    }
    shifts
};
pub const COLUMNS: usize = 10;

/// `detect/training/lexicon.py` defines the scales. Zero always means "not listed".
#[derive(Clone, Copy)]
pub enum Column {
    FirstName,
    Surname,
    CommonWord,
    Place,
    CapitalLeaning,
    Frequency,
    Personhood,
    Placehood,
    BroadCluster,
    NarrowCluster,
}

#[derive(Clone, Copy, Default)]
pub struct Entry(u64);

impl Entry {
    #[inline]
    pub fn get(self, column: Column) -> u32 {
        (self.0 >> SHIFTS[column as usize]) as u32 & ((1 << WIDTHS[column as usize]) - 1)
    }

    fn pack(columns: [u32; COLUMNS]) -> Self {
        let fields = columns.into_iter().zip(WIDTHS).rev();
        Self(fields.fold(0, |bits, (value, width)| bits << width | u64::from(value)))
    }
}

/// A word's hash, which ignores letter case, accents and apostrophes.
#[derive(Clone, Copy, Default)]
pub struct Key {
    hash: u64,
    /// The last four letters, a byte each.
    pub tail: u32,
}

impl Key {
    pub fn of(word: &str) -> Self {
        let mut key = Self::default();
        word.chars()
            .filter(|c| c.is_alphabetic())
            .for_each(|c| key.push(c));
        key
    }

    #[inline]
    pub fn push(&mut self, letter: char) {
        match letter {
            _ if letter.is_ascii() => self.push_folded(letter.to_ascii_lowercase()),
            'ß' => "ss".chars().for_each(|letter| self.push_folded(letter)),
            _ => self.push_folded(fold(letter)),
        }
    }

    #[inline]
    fn push_folded(&mut self, folded: char) {
        self.hash =
            (self.hash.rotate_left(23) ^ u64::from(folded)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        self.tail = self.tail << 8 | u32::from(folded) & 0xFF;
    }

    pub fn id(self) -> u32 {
        (self.hash >> 32) as u32
    }

    pub fn is_empty(self) -> bool {
        self.hash == 0
    }

    /// Brings the word's place in the table into the processor's cache.
    pub fn prefetch(self) {
        std::hint::black_box(TABLE[self.first_slot(TABLE.len() / 8) * 8]);
    }

    pub fn look_up(self) -> Entry {
        let slots = TABLE.as_chunks::<8>().0;
        let found = self.probe(slots.len(), |index| u64::from_le_bytes(slots[index]));
        Entry(u64::from_le_bytes(slots[found]))
    }

    fn fingerprint(self) -> u64 {
        ((self.hash ^ self.hash >> 29).wrapping_mul(0xBF58_476D_1CE4_E5B9) >> ENTRY_BITS).max(1)
    }

    fn first_slot(self, slots: usize) -> usize {
        ((u64::from(self.id()) * slots as u64) >> 32) as usize
    }

    /// The slot that holds this word, or the empty one where it would go.
    fn probe(self, slots: usize, read: impl Fn(usize) -> u64) -> usize {
        let mut index = self.first_slot(slots);
        while ![0, self.fingerprint()].contains(&(read(index) >> ENTRY_BITS)) {
            index = if index + 1 == slots { 0 } else { index + 1 };
        }
        index
    }
}

/// The lower-case letter without its accent.
pub fn fold(letter: char) -> char {
    const FROM_U00C0: &[u8; 192] =
        b"aaaaaaaceeeeiiiidnoooooxouuuuytsaaaaaaaceeeeiiiidnoooooxouuuuyty\
        aaaaaaccccccccddddeeeeeeeeeegggggggghhhhiiiiiiiiiiiijjkkklllllll\
        lllnnnnnnnnnoooooooorrrrrrssssssssttttttuuuuuuuuuuuuwwyyyzzzzzzs";
    match letter {
        '\u{C0}'..='\u{17F}' => char::from(FROM_U00C0[letter as usize - 0xC0]),
        // Romanian and Vietnamese
        'Ș' | 'ș' => 's',
        'Ț' | 'ț' => 't',
        'Ạ'..='ặ' => 'a',
        'Ẹ'..='ệ' => 'e',
        'Ỉ'..='ị' => 'i',
        'Ọ'..='ợ' | 'Ơ' | 'ơ' => 'o',
        'Ụ'..='ự' | 'Ư' | 'ư' => 'u',
        'Ỳ'..='ỹ' => 'y',
        _ => letter.to_lowercase().next().unwrap_or(letter),
    }
}

/// Builds the table. Give the commonest words first: they get the shortest probes, and win when
/// two words fold alike.
pub fn pack(words: &[(&str, [u32; COLUMNS])]) -> Vec<u8> {
    let mut slots = vec![0_u64; words.len() * 6 / 5 + 1];
    for &(word, columns) in words {
        let key = Key::of(word);
        let index = key.probe(slots.len(), |index| slots[index]);
        if slots[index] == 0 {
            slots[index] = key.fingerprint() << ENTRY_BITS | Entry::pack(columns).0;
        }
    }
    slots.into_iter().flat_map(u64::to_le_bytes).collect()
}
