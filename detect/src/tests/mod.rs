//! A case is a text with its expected spans between « and ».

mod evidence;
mod lookalikes;
mod names;
mod numbers;
mod properties;
mod tokens;
mod wrappers;

use super::{Detector, Detectors};

/// The text with what `detectors` find in it marked, and the kinds found.
fn mark(detectors: &[Detector], field: Option<&str>, text: &str) -> (String, Vec<Detector>) {
    let mut spans = Vec::new();
    Detectors::new(detectors).find(text.as_bytes(), field, &mut spans);
    let mut marked = text.to_owned();
    for span in spans.iter().rev() {
        marked.insert(span.end, '»');
        marked.insert(span.start, '«');
    }
    (marked, spans.iter().map(|span| span.detector).collect())
}

/// Runs `detector` with the default ones beside it, so that no other may claim a case.
#[track_caller]
fn check_in(detector: Detector, field: Option<&str>, cases: &[&str]) {
    let detectors = [Detector::DEFAULT, &[detector]].concat();
    let wrong: Vec<_> = cases
        .iter()
        .map(|&case| (case, mark(&detectors, field, &case.replace(['«', '»'], ""))))
        .filter(|(case, (marked, kinds))| {
            case != marked || kinds.iter().any(|&kind| kind != detector)
        })
        .collect();
    assert!(
        wrong.is_empty(),
        "in field {field:?}, expected and found: {wrong:#?}"
    );
}

#[track_caller]
fn check(detector: Detector, cases: &[&str]) {
    check_in(detector, None, cases);
}
