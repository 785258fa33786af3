//! Which kind names a number that an older detector found too.

use crate::{Detector, Span};

/// Gives one kind to both of two spans that start together. A national detector, a card and an
/// IBAN have more proof than a phrase; a phone's shape has less.
pub fn settle(older: &mut [Span], forms: &mut [Span]) {
    use Detector::*;
    let is_number =
        |span: &&mut Span| matches!(span.detector, GovernmentId | BankAccount | DeviceId);
    let mut numbers = forms.iter_mut().filter(is_number).peekable();
    if numbers.peek().is_some() {
        older.sort_unstable_by_key(|span| span.start);
    }
    for span in numbers {
        let Ok(index) = older.binary_search_by_key(&span.start, |span| span.start) else {
            continue;
        };
        match older[index].detector {
            Phone => older[index].detector = span.detector,
            Person | Email | IpAddress => {}
            proven => span.detector = proven,
        }
    }
}
