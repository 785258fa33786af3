//! A case is a text with its expected spans between « and ».

mod numbers;
mod people;
mod places;
mod properties;
mod secrets;

use crate::evidence::Value;
use crate::{Detector, Detectors, Span};

/// What this module alone finds, with every kind on.
fn found(text: &[u8]) -> Vec<Span> {
    let mut spans = Vec::new();
    super::find(
        Detectors::new(Detector::ALL),
        &Value::new(text, None),
        &mut spans,
    );
    crate::merge_overlaps(&mut spans);
    spans
}

#[track_caller]
fn check(detector: Detector, cases: &[impl AsRef<str>]) {
    let mut wrong = Vec::new();
    for case in cases.iter().map(AsRef::as_ref) {
        let mut text = case.replace(['«', '»'], "");
        let spans = found(text.as_bytes());
        for span in spans.iter().rev() {
            text.insert(span.end, '»');
            text.insert(span.start, '«');
        }
        if text != case || spans.iter().any(|span| span.detector != detector) {
            wrong.push(format!("expected {case}, found {text}"));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}
