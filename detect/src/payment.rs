//! Words of payment, which make a card of a number that few cards are like.

use super::Detector;
use super::evidence::{Evidence, Value, speaks_of_an_id, words_backwards};
use super::spelling;
use super::text::is_in_a_hex_code;
use super::vocabulary::Word;

/// How far before the number such a word may be, in bytes and in words.
const REACH: usize = 96;
const MAX_WORDS: usize = 7;

#[rustfmt::skip]
const WORDS: &[&str] = &[
    "pay", "pays", "paying", "paid", "prepaid", "charge", "charges", "charged", "charging", "bill",
    "billed", "billing", "declined", "checkout", "wallet", "autopay", "discover", "diners", "mir",
    "rupay", "unionpay", "verve", "zahle", "zahlen", "zahlt", "zahlte", "gezahlt", "paye", "payee",
    "payer", "payez", "regle", "regler", "cb", "pago", "pagos", "paga", "pague", "pagou", "paguei",
    "cobro", "platba", "platby", "platbu", "plata", "platit",
];

/// Of words that are inflected or compounded.
#[rustfmt::skip]
const STEMS: &[&str] = &[
    "payment", "purchas", "refund", "debit", "credit", "kredit", "chargeback", "zahlung", "bezahl",
    "abbuch", "abgebucht", "belast", "erstatt", "paiement", "prelev", "rembours", "reglement",
    "pagad", "pagar", "pagat", "pagam", "cobra", "cargad", "reembols", "addebit", "rimbors",
    "betaal", "betal", "afgeschreven", "platnos", "zaplac", "zaplat", "oplac", "oplat", "platez",
    "maksu", "makset", "maksoi", "fizet", "odeme", "odendi", "plirom", "plirot",
];

/// Whether the sentence before `at`, or else the field's name, speaks of paying.
pub fn is_mentioned_before(value: &Value, at: usize) -> bool {
    let before = &value.text[at.saturating_sub(REACH)..at];
    // `/payments/42` and `refund #42` number the payment itself.
    if matches!(before.last(), Some(b'/' | b'#')) || speaks_of_an_id(before) {
        return false;
    }
    let ends_sentence =
        |pair: &[u8]| matches!(pair, [b'.' | b'!' | b'?' | b']', b' '] | [b'"', b',']);
    let start = before.windows(2).rposition(ends_sentence).unwrap_or(0);
    let name = value
        .field_name
        .map(str::as_bytes)
        .filter(|it| !speaks_of_an_id(it));
    // A UUID spells `cc` and `cb` by chance.
    let sentence: Vec<u8> = (at - before.len() + start..at)
        .map(|at| match value.text[at] {
            b'c' | b'C' if is_in_a_hex_code(value.text, at) => b'x',
            byte => byte,
        })
        .collect();
    [&sentence, name.unwrap_or_default()]
        .into_iter()
        .any(|phrase| {
            let phrase = spelling::in_ascii(phrase);
            let mut words = words_backwards(&phrase).take(MAX_WORDS);
            words.any(is_of_payment)
        })
}

fn is_of_payment(word: &[u8]) -> bool {
    let is = |word: &[u8], listed: &str| word.eq_ignore_ascii_case(listed.as_bytes());
    let starts_with = |stem: &&str| word.get(..stem.len()).is_some_and(|head| is(head, stem));
    WORDS.iter().any(|listed| is(word, listed))
        || STEMS.iter().any(starts_with)
        || matches!(
            Word::of(word),
            Word::Means(Evidence::Names(Detector::CreditCard)) | Word::Hints(Detector::CreditCard)
        )
}
