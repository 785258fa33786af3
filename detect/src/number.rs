//! Reads numbers as people type them, in groups, once for all the detectors of numbers.

use super::Detector;
use super::evidence::{Evidence, Value};
use super::text::{byte, byte_before, ends_cleanly, run_end, space_or_dash, starts_cleanly};

const MAX_GROUPS: usize = 8;
const MAX_DIGITS: usize = 32;
/// No detector wants fewer: it is a local phone number.
const MIN_DIGITS: usize = 7;

#[derive(Clone, Copy, Default)]
pub struct Group {
    pub len: usize,
    /// The offset just past its last digit.
    pub end: usize,
    /// One of ` -./_`, or the bracket that stands before it; 0 for the first group.
    pub separator: u8,
}

/// The digit groups from one position on. A match is any number of its leading groups.
pub struct Number<'a> {
    pub value: &'a Value<'a>,
    /// Includes a leading `+` or `(`.
    pub start: usize,
    pub evidence: Evidence,
    /// As in `ORD-123`, where only a label such as `tel` makes the digits PII.
    pub glued_to_word: bool,
    /// As in `7-4111…`, where only a long checksum tells a number from the tail of a longer one.
    pub glued_to_digits: bool,
    /// Where the last match ended.
    pub claimed: usize,
    /// The length of the unclaimed group of digits one space before this number, or 0.
    pub group_before: usize,
    groups: [Group; MAX_GROUPS],
    group_count: usize,
    digits: [u8; MAX_DIGITS],
}

/// Shows `claim` each number. It returns the end of a match, where the scan resumes.
pub fn scan(value: &Value, mut claim: impl FnMut(&Number) -> Option<usize>) {
    let mut claimed = 0;
    // The label of the last match, and that match's length.
    let mut listed = (Evidence::None, 0);
    for run in value.digit_runs(1) {
        let escaped_space =
            byte_before(value.text, run, 1) == b'%' && value.text[run..].starts_with(b"20");
        let at = if escaped_space { run + 2 } else { run };
        let Some(mut number) = (at >= claimed)
            .then(|| Number::read(value, at, claimed))
            .flatten()
        else {
            continue;
        };
        // "Tel: 5550132, 5550133": a label covers a list of like numbers.
        let in_list = matches!(
            value.text.get(claimed..number.start),
            Some(b", " | b"; " | b" or " | b" and ")
        );
        if in_list
            && number
                .groups()
                .iter()
                .any(|group| group.end - number.start == listed.1)
        {
            number.evidence = listed.0;
        }
        if let Some(end) = claim(&number) {
            (claimed, listed) = (end, (number.evidence, end - number.start));
        }
    }
}

impl<'a> Number<'a> {
    fn read(value: &'a Value<'a>, first_digit: usize, claimed: usize) -> Option<Self> {
        let text = value.text;
        let mut start = first_digit - usize::from(byte_before(text, first_digit, 1) == b'+');
        let first_end = run_end(text, first_digit, u8::is_ascii_digit);
        if byte_before(text, start, 1) == b'('
            && byte(text, first_end) == b')'
            && first_end - first_digit <= 5
        {
            start -= 1;
            start -= usize::from(byte_before(text, start, 1) == b'+');
        }
        let (before, two_before) = (byte_before(text, start, 1), byte_before(text, start, 2));
        let follows_digits = matches!(before, b'-' | b'.' | b'_') && two_before.is_ascii_digit();
        let glued_to_digits = follows_digits && may_stand_out(&text[start..], first_end - start);
        if follows_digits && !glued_to_digits && before != b'_' && start > claimed + 1 {
            return None;
        }
        // Most runs are short and end there, as in a time or a hash.
        if first_end - first_digit < MIN_DIGITS
            && separator_at(text, first_end)
                .is_none_or(|(_, width)| !byte(text, first_end + width).is_ascii_digit())
        {
            return None;
        }
        let mut number = Self {
            value,
            start,
            evidence: Evidence::None,
            glued_to_word: !starts_cleanly(text, start)
                || (matches!(before, b'-' | b'_') && two_before.is_ascii_alphanumeric()),
            glued_to_digits,
            claimed,
            group_before: 0,
            groups: [Group::default(); MAX_GROUPS],
            group_count: 0,
            digits: [0; MAX_DIGITS],
        };
        if number.read_groups(first_digit) < MIN_DIGITS {
            return None;
        }
        if before == b' ' && start > claimed + 1 + usize::from(two_before == b' ') {
            number.group_before = text[..start - 1 - usize::from(two_before == b' ')]
                .iter()
                .rev()
                .take_while(|b| b.is_ascii_digit())
                .count();
        }
        number.evidence = value.evidence_at(start);
        Some(number)
    }

    /// Returns the count of digits read.
    fn read_groups(&mut self, mut at: usize) -> usize {
        let text = self.value.text;
        let (mut total, mut separator) = (0, 0);
        while self.group_count < MAX_GROUPS {
            let end = run_end(text, at, u8::is_ascii_digit);
            let len = end - at;
            let Some(slots) = self.digits.get_mut(total..total + len).filter(|_| len > 0) else {
                break;
            };
            for (slot, digit) in slots.iter_mut().zip(&text[at..end]) {
                *slot = digit - b'0';
            }
            total += len;
            self.groups[self.group_count] = Group {
                len,
                end,
                separator,
            };
            self.group_count += 1;
            let Some((next, width)) = separator_at(text, end) else {
                break;
            };
            (separator, at) = (next, end + width);
        }
        total
    }

    pub fn groups(&self) -> &[Group] {
        &self.groups[..self.group_count]
    }

    /// The values of the digits in the first `groups` groups.
    pub fn digits(&self, groups: usize) -> &[u8] {
        &self.digits[..self.groups[..groups].iter().map(|group| group.len).sum()]
    }

    pub fn is_labelled(&self, detector: Detector) -> bool {
        self.evidence == Evidence::Names(detector)
            || self.evidence == Evidence::Hints(detector) && self.bears_out(detector)
    }

    /// Whether it looks more like that than like a count or an amount.
    fn bears_out(&self, hinted: Detector) -> bool {
        let (digits, later) = (self.digits(self.group_count), &self.groups()[1..]);
        let is_in_thousands = later.iter().all(|it| it.len == 3 && it.separator != b'-');
        let has_fraction = matches!(later, [it] if it.separator == b'.');
        match (hinted, digits) {
            (Detector::CreditCard, [first, ..]) => (2..=6).contains(first),
            (Detector::Phone, _) if has_fraction => false,
            (Detector::Phone, _) if !self.is_plain() || !is_in_thousands => true,
            (Detector::Phone, [0, ..]) => true,
            (Detector::Phone, [.., 0, 0, 0]) => false,
            (Detector::Phone, [6..=9, ..]) => (9..=12).contains(&digits.len()),
            (Detector::Phone, [2..=5, ..]) => (10..=12).contains(&digits.len()),
            (Detector::Phone, _) => digits.len() == 11,
            _ => false,
        }
    }

    /// Whether what it is glued to leaves it a chance of being that.
    pub fn may_be(&self, detector: Detector) -> bool {
        match self.glued_to_digits {
            true => matches!(detector, Detector::CreditCard | Detector::BrCpf),
            false => !self.glued_to_word || self.is_labelled(detector),
        }
    }

    /// Whether it opens with neither `+` nor a bracket.
    pub fn is_plain(&self) -> bool {
        byte(self.value.text, self.start).is_ascii_digit()
    }

    pub fn starts_with_groups(&self, lengths: &[usize]) -> bool {
        self.groups()
            .iter()
            .map(|group| group.len)
            .take(lengths.len())
            .eq(lengths.iter().copied())
    }

    /// Where the first `groups` groups end, unless they are the head of something longer.
    pub fn end(&self, groups: usize) -> Option<usize> {
        let (text, end) = (self.value.text, self.groups[groups - 1].end);
        // A spreadsheet or a double turns an integer into `123.0`.
        let whole_float =
            groups == 1 && text[end..].starts_with(b".0") && ends_cleanly(text, end + 2);
        (whole_float || ends_cleanly(text, end)).then_some(end)
    }

    /// [`Self::end`] for a number that has proof enough to stand beside more digits.
    pub fn end_beside_digits(&self, groups: usize) -> Option<usize> {
        let is_followed = groups < self.group_count;
        self.end(groups)
            .or(is_followed.then_some(self.groups[groups - 1].end))
    }

    /// Whether the first `groups` groups could be a slice of a row of numbers set apart by spaces.
    pub fn is_in_a_row(&self, groups: usize) -> bool {
        let spaced = |index: usize| {
            self.groups()
                .get(index)
                .is_some_and(|g| g.separator == b' ')
        };
        groups > 1 && spaced(1) && (self.group_before > 0 || spaced(groups))
    }

    /// The digits and end of a national number. Written in its customary groups, with one of
    /// `separators` after the first, it needs no label. Bare or grouped otherwise, it does.
    pub fn national_id(
        &self,
        detector: Detector,
        lengths: &[usize],
        separators: &[u8],
    ) -> Option<(&[u8], usize)> {
        let total: usize = lengths.iter().sum();
        let groups = (1..=self.group_count).find(|&groups| self.digits(groups).len() == total)?;
        let labelled = self.is_labelled(detector) || self.evidence == Evidence::NationalId;
        let customary = self.starts_with_groups(lengths)
            && separators.contains(&self.groups[1].separator)
            && self.groups[1].separator == self.groups[2].separator
            && !self.is_in_a_row(groups)
            && !matches!(self.evidence, Evidence::Serial | Evidence::Version);
        if !self.is_plain() || self.glued_to_digits || !(labelled || customary) {
            return None;
        }
        // All but an SSN have check digits to back their label.
        let end = match self.is_labelled(detector) && detector != Detector::UsSsn {
            true => self.end_beside_digits(groups),
            false => self.end(groups),
        };
        Some((self.digits(groups), end?))
    }
}

/// Whether a text, whose first group is `len` long, starts as a card or a dotted CPF does.
fn may_stand_out(text: &[u8], len: usize) -> bool {
    match len {
        3 => byte(text, 3) == b'.' && byte(text, 7) == b'.' && byte(text, 11) == b'-',
        4 | 13..=19 => matches!(text[0], b'2'..=b'6'),
        _ => false,
    }
}

/// The separator between two groups, and its width.
fn separator_at(text: &[u8], at: usize) -> Option<(u8, usize)> {
    match text[at..] {
        [b')', b' ' | b'-' | b'.', ..] => Some((b')', 2)),
        [b' ' | b'-', b'(', ..] => Some((b'(', 2)),
        [b' ', separator @ (b'-' | b'/'), b' ', ..] => Some((separator, 3)),
        [b' ', b' ', ..] => Some((b' ', 2)),
        [separator @ (b'.' | b'/' | b'_' | b'(' | b')'), ..] => Some((separator, 1)),
        _ => space_or_dash(text, at),
    }
}

/// The number that a few digits spell.
pub fn decimal(digits: &[u8]) -> u32 {
    digits
        .iter()
        .fold(0, |value, &digit| value * 10 + u32::from(digit))
}

/// Placeholders such as 000-000-0000 pass most checksums.
pub fn is_one_repeated_digit(digits: &[u8]) -> bool {
    digits.windows(2).all(|pair| pair[0] == pair[1])
}

pub fn passes_luhn(digits: &[u8]) -> bool {
    const DOUBLED: [u8; 10] = [0, 2, 4, 6, 8, 1, 3, 5, 7, 9];
    let weighted = digits
        .iter()
        .rev()
        .enumerate()
        .map(|(place, &digit)| match place % 2 {
            0 => u32::from(digit),
            _ => u32::from(DOUBLED[usize::from(digit)]),
        });
    weighted.sum::<u32>().is_multiple_of(10)
}

/// The sum of the digits, weighted 2, 3, 4… from the right, modulo 11.
pub fn weighted_mod_11(digits: &[u8]) -> u32 {
    digits
        .iter()
        .rev()
        .zip(2..)
        .map(|(&digit, weight)| u32::from(digit) * weight)
        .sum::<u32>()
        % 11
}
