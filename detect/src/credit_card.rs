//! Payment card numbers: the Luhn check, and a range and length that some network issues.

use super::evidence::Evidence;
use super::number::{Group, Number, decimal, is_one_repeated_digit, passes_luhn};
use super::text::{byte_before, run_start, starts_cleanly};
use super::{Detector, payment};

/// The most digits that are taken for a counter, a date or a code beside a card with no groups.
const LONGEST_NEIGHBOUR: usize = 8;

pub fn end(number: &Number) -> Option<usize> {
    let count = number.groups().len();
    if number.digits(count).len() < 12 || !number.is_plain() {
        return None;
    }
    // Sixteen digits and a security code pass the check as nineteen do, one time in ten.
    let common = (1..=count).find(|&groups| is_widely_issued(number.digits(groups)));
    let mut readings = common.into_iter().chain((1..=count).rev());
    readings
        .find_map(|groups| {
            let digits = number.digits(groups);
            if !(12..=19).contains(&digits.len()) || !passes_luhn(digits) {
                return None;
            }
            let end = match Some(groups) == common {
                true => number.end_beside_digits(groups)?,
                false => number
                    .end(groups)
                    .filter(|_| !has_a_card_further_on(number))?,
            };
            is_card(number, groups, end).then_some(end)
        })
        .or_else(|| end_before_glued_expiry(number))
}

/// For digits that are a card's whatever stands around them.
pub fn is_widely_issued(digits: &[u8]) -> bool {
    (14..=16).contains(&digits.len()) && issued(digits) == Issued::Widely && passes_luhn(digits)
}

/// Whether a match up to `end` would take the head of a card, as a phone number would take
/// `03/2024 4111` from a date and the card after it.
pub fn is_cut_at(number: &Number, end: usize) -> bool {
    let starts_a_card = |first: usize| {
        let fours = number.groups().get(first..first + 4);
        fours.is_some_and(|fours| fours.iter().all(|group| group.len == 4))
            && is_widely_issued(&number.digits(first + 4)[number.digits(first).len()..])
    };
    let taken = number.groups().partition_point(|group| group.end <= end);
    (taken.saturating_sub(3).max(1)..taken).any(starts_a_card) && !starts_a_card(taken)
}

fn is_card(number: &Number, groups: usize, end: usize) -> bool {
    let digits = number.digits(groups);
    let embossed = is_grouped_as_embossed(&number.groups()[..groups]);
    let issued = issued(digits);
    let complete = groups == number.groups().len();
    if number.glued_to_digits && issued == Issued::Never {
        return false;
    }
    // Digits that run on may be an expiry date, so a label vouches for an odd number only if they don't.
    if number.is_labelled(Detector::CreditCard) && !is_a_fraction(number, groups) {
        return !is_one_repeated_digit(digits)
            && (complete || issued >= Issued::Rarely || groups == 1);
    }
    let machine_made = matches!(number.evidence, Evidence::Serial | Evidence::Version);
    let is_an_id = machine_made || number.evidence == Evidence::Identifier;
    let is_paid_with = || !is_an_id && payment::is_mentioned_before(number.value, number.start);
    let likely = match issued {
        Issued::Widely => true,
        Issued::Never => false,
        _ if number.glued_to_digits => false,
        Issued::Rarely if embossed && groups > 3 => true,
        Issued::Rarely if number.value.is_without_context(number.start, end) => true,
        Issued::Rarely | Issued::Possibly => is_paid_with(),
    };
    if !likely {
        return false;
    }
    if groups == 1 {
        return !is_an_id && !is_in_a_longer_code(number);
    }
    if !embossed {
        let is_spaced = number.groups()[1..groups]
            .iter()
            .all(|it| it.separator == b' ');
        let opens_as_usual = number.groups()[0].len == 4 && number.group_before == 0;
        return complete && is_spaced && opens_as_usual && is_paid_with();
    }
    let spaced = number.groups()[1].separator == b' ';
    (spaced || !machine_made) && !is_among_fours(number, groups, machine_made)
}

/// Whether a reading from the first group would only add a counter to a card: `card 7-4111-…`.
fn has_a_card_further_on(number: &Number) -> bool {
    let (first, count) = (number.groups()[0].len, number.groups().len());
    (2..=count).any(|groups| is_widely_issued(&number.digits(groups)[first..]))
}

/// `card 41111111111111110929`, perhaps with a security code too.
fn end_before_glued_expiry(number: &Number) -> Option<usize> {
    if !number.is_labelled(Detector::CreditCard) || number.glued_to_digits {
        return None;
    }
    let digits = number.digits(1);
    let fits = |(card, rest): (&[u8], &[u8])| {
        matches!(rest.len(), 4 | 7 | 8) && is_a_month_and_year(&rest[..4]) && is_widely_issued(card)
    };
    let found = [15, 16].map(|len| digits.split_at_checked(len));
    let (card, _) = found.into_iter().flatten().find(|&it| fits(it))?;
    number.end(1).map(|_| number.start + card.len())
}

fn is_a_fraction(number: &Number, groups: usize) -> bool {
    let before = byte_before(number.value.text, number.start, 1);
    groups == 1 && number.glued_to_digits && before == b'.'
}

/// For a card with no groups. Its neighbours must be short, or other cards, and not letters.
fn is_in_a_longer_code(number: &Number) -> bool {
    let text = number.value.text;
    let before = number.glued_to_digits && number.start > number.claimed + 1 && {
        let start = run_start(text, number.start - 1, u8::is_ascii_digit);
        let glued = matches!(byte_before(text, start, 1), b'-' | b'_')
            && byte_before(text, start, 2).is_ascii_alphabetic();
        number.start - 1 - start > LONGEST_NEIGHBOUR || glued || !starts_cleanly(text, start)
    };
    let after = number.end(1).is_none()
        && number.groups().get(1).is_none_or(|next| {
            let digits = &number.digits(2)[number.groups()[0].len..];
            (next.separator == b'.' && number.groups().len() == 2)
                || (next.len > LONGEST_NEIGHBOUR && !is_widely_issued(digits))
                || number.end_beside_digits(2).is_none()
        });
    before || after || is_a_fraction(number, 1)
}

/// Parcels, SIM cards and accounts are also numbered in fours, five or six of them. So a card may
/// have one four beside it, and more only after an expiry date; two cards in a row make eight.
fn is_among_fours(number: &Number, groups: usize, machine_made: bool) -> bool {
    let separator = number.groups()[1].separator;
    let is_a_four = |group: &&Group| group.len == 4 && group.separator == separator;
    let after = number.groups()[groups..]
        .iter()
        .take_while(is_a_four)
        .count();
    let has_expiry = after > 0 && {
        let digits = &number.digits(groups + 1)[number.digits(groups).len()..];
        is_a_month_and_year(digits)
    };
    let before = &number.value.text[number.claimed.min(number.start)..number.start];
    let before = before.strip_suffix(&[separator]).unwrap_or_default();
    let (earlier, last) = before.split_at(run_start(before, before.len(), u8::is_ascii_digit));
    if last.len() == 4 {
        let is_first = !matches!(*earlier, [.., b'0'..=b'9', it] if it == separator);
        // So start certified letters, SIM cards and parcels.
        let is_a_series = matches!(
            last,
            [b'7', b'0', ..] | [b'8', b'9', ..] | [b'9', b'1'..=b'5', ..]
        );
        return machine_made || !is_first || is_a_series || (after > 0 && !has_expiry);
    }
    match after {
        0 | 4 => false,
        // American Express prints four digits of security code.
        _ if groups == 3 => false,
        _ if machine_made => true,
        1 => !has_expiry && (!last.is_empty() || number.groups().len() > groups + 2),
        2 => !has_expiry,
        _ => true,
    }
}

/// Either way round, for a magnetic stripe has the year first.
fn is_a_month_and_year(digits: &[u8]) -> bool {
    let (first, second) = (decimal(&digits[..2]), decimal(&digits[2..]));
    matches!((first, second), (1..=12, 10..=49) | (10..=49, 1..=12))
}

fn is_grouped_as_embossed(groups: &[Group]) -> bool {
    let separated = groups
        .iter()
        .skip(1)
        .all(|group| b" -./_".contains(&group.separator));
    separated
        && match groups {
            [a, b, c] if b.len == 6 => a.len == 4 && matches!(c.len, 4 | 5),
            [fours @ .., last] => {
                fours.len() > 1 && fours.iter().all(|g| g.len == 4) && last.len <= 5
            }
            [] => false,
        }
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Issued {
    Never,
    /// A network's rules allow it.
    Possibly,
    /// So seldom that a barcode or a 64-bit ID is the likelier reading.
    Rarely,
    Widely,
}

fn issued(digits: &[u8]) -> Issued {
    match (decimal(&digits[..4]), digits.len()) {
        // Visa, Mastercard, Mir, JCB
        (4000..=4999 | 5100..=5599 | 2221..=2720 | 2200..=2204 | 3500..=3599, 16)
        // Discover, UnionPay, RuPay, Maestro, Elo, Troy
        | (5000..=5099 | 5600..=5899 | 6000..=6099 | 6200..=6599 | 6700..=6799 | 9792, 16)
        // American Express
        | (3400..=3499 | 3700..=3799, 15)
        // Diners Club
        | (3000..=3059 | 3095 | 3600..=3699 | 3800..=3999, 14) => Issued::Widely,
        (4000..=4999, 13 | 19)
        | (1800 | 2131, 15)
        | (3528..=3589 | 6011 | 6200..=6299 | 6440..=6599, 17..=19)
        | (5018 | 5020 | 5038 | 5893 | 6304 | 6759 | 6761..=6763, _) => Issued::Rarely,
        // Mir, Diners Club, Visa, Maestro, Verve, UnionPay
        (2200..=2204 | 3000..=3059 | 3600..=3699 | 3800..=5099 | 5600..=6999 | 8100..=8171, 17..=19)
        | (5000..=5099 | 5600..=6999, 13) => Issued::Possibly,
        _ => Issued::Never,
    }
}
