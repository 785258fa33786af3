//! Which records of a batch to send next, when it leaves in pieces.
//!
//! A broker appends an idempotent piece only if it follows the last one stored. So a retry finds its
//! place by offering records from later and later, and no wrong guess can do harm.

use std::ops::Range;

use crate::cluster::SizeLimit;
use crate::inspect::{Piece, Pieces};
use crate::wire::batch::BatchError;
use crate::wire::compression::Codec;

/// Of a place to resume, for a batch that no journal tells of. A broker logs each one that is wrong.
const MAX_GUESSES: usize = 256;

/// What is known of earlier attempts.
#[derive(Clone, Copy)]
pub struct Clues {
    pub may_be_split: bool,
    /// Where a piece ended.
    pub cut: Option<usize>,
    pub was_sent_whole_in_order: bool,
}

enum Guess {
    Whole(Codec),
    /// Empty records in the place of a batch that has outgrown the limit since it was sent whole.
    Placeholders,
    Record(usize),
}

pub struct Delivery {
    pieces: Box<Pieces>,
    limit: SizeLimit,
    /// How many records, from the first, are known to be stored.
    pub stored: usize,
    pub in_flight: Range<usize>,
    /// What is left to try since the broker called a piece out of order, last first.
    guesses: Option<Vec<Guess>>,
    /// That of the first record, while all that are stored have consecutive offsets.
    pub base_offset: Option<i64>,
    /// The plain sizes of the largest piece that the broker took, and the smallest that it would not.
    accepted: usize,
    refused: Option<usize>,
}

impl Delivery {
    pub fn new(pieces: Box<Pieces>, limit: SizeLimit) -> Self {
        Self {
            pieces,
            limit,
            stored: 0,
            in_flight: 0..0,
            guesses: None,
            base_offset: None,
            accepted: 0,
            refused: None,
        }
    }

    pub fn digest(&self) -> u32 {
        self.pieces.digest
    }

    pub fn is_complete(&self) -> bool {
        self.stored == self.pieces.count()
    }

    pub fn is_whole_in_flight(&self) -> bool {
        self.in_flight.len() == self.pieces.count()
    }

    pub fn is_guessing(&self) -> bool {
        self.guesses.is_some()
    }

    pub fn size_in_flight(&self) -> usize {
        self.pieces.plain_size(&self.in_flight)
    }

    pub fn next_piece(&mut self) -> Result<Vec<u8>, BatchError> {
        let piece = match self.pieces.whole {
            Some(codec) if self.stored == 0 && self.pieces.begins_whole => {
                self.pieces.encode(0..self.pieces.count(), codec)
            }
            _ => self.pieces.cut(self.stored, self.limit),
        };
        self.send(piece)
    }

    /// `None` once no place is left to try.
    pub fn next_guess(&mut self, clues: Clues) -> Option<Result<Vec<u8>, BatchError>> {
        if self.guesses.is_none() {
            self.guesses = Some(self.all_guesses(clues));
        }
        let piece = match self.guesses.as_mut()?.pop()? {
            Guess::Whole(codec) => self.pieces.encode(0..self.pieces.count(), codec),
            Guess::Placeholders => self.pieces.placeholders(),
            Guess::Record(index) => self.pieces.single(index, self.limit),
        };
        Some(self.send(piece))
    }

    fn all_guesses(&self, clues: Clues) -> Vec<Guess> {
        let (count, after) = (self.pieces.count(), self.stored);
        let whole = match self.pieces.whole {
            _ if after > 0 || self.is_whole_in_flight() => None,
            Some(codec) => Some(Guess::Whole(codec)),
            // It is the very next request after the broker has refused these first numbers, so the
            // broker can only know it for a retry, or refuse it too.
            None if clues.was_sent_whole_in_order => Some(Guess::Placeholders),
            // A limit that is only a guess may be too low.
            None => (!self.limit.is_known()).then_some(Guess::Whole(self.pieces.codec)),
        };
        let cuts = [Some(count - 1), clues.cut].into_iter().flatten();
        let cuts = cuts.chain(self.pieces.likely_cuts(after, MAX_GUESSES));
        let records = cuts.filter(|it| clues.may_be_split && (after + 1..count).contains(it));
        whole
            .into_iter()
            .chain(records.map(Guess::Record))
            .rev()
            .collect()
    }

    fn send(&mut self, piece: Result<Piece, BatchError>) -> Result<Vec<u8>, BatchError> {
        let Piece { indexes, bytes } = piece?;
        self.in_flight = indexes;
        Ok(bytes)
    }

    /// The piece in flight is stored, now or earlier, and so is every record before it.
    pub fn on_stored(&mut self, offset: i64) {
        self.base_offset = match self.in_flight.start as i64 {
            0 => (offset >= 0).then_some(offset),
            start => self
                .base_offset
                .filter(|it| it.checked_add(start) == Some(offset)),
        };
        if !self.is_guessing() {
            self.accepted = self.accepted.max(self.size_in_flight());
        }
        (self.stored, self.guesses) = (self.in_flight.end, None);
    }

    /// Goes past records that the broker is known to have acknowledged.
    pub fn skip_to(&mut self, stored: usize) {
        (self.stored, self.guesses, self.base_offset) = (stored, None, None);
    }

    /// For a piece that the broker found too large. False if it cannot be made smaller.
    pub fn shrink(&mut self) -> bool {
        if self.in_flight.len() == 1 {
            return false;
        }
        self.refused = Some(self.size_in_flight());
        self.limit.on_refused(self.size_in_flight());
        (self.pieces.whole, self.accepted) = (None, 0);
        true
    }

    /// Applies what the broker's answers have shown to the topic's limit.
    pub fn adjust(&self, limit: &mut SizeLimit) {
        if let Some(size) = self.refused {
            limit.on_refused(size);
        }
        limit.on_accepted(self.accepted);
    }
}
