//! What the scripts in `detect/training` need to rebuild the data. Not a stable interface.

use super::evidence::Value;
use super::person::{self, Model};
use super::{Detectors, Span};

pub use super::person::lexicon::{COLUMNS, pack as pack_lexicon};

/// Visits each word that could be part of a name, with its start, its end and its features.
pub fn person_features(text: &[u8], mut visit: impl FnMut(usize, usize, &[u16])) {
    let mut features = Vec::new();
    person::for_each_window(text, |window| {
        if window.word().could_be_a_name() {
            features.clear();
            window.features(|feature| features.push(feature));
            visit(window.word().start, window.word().end, &features);
        }
    });
}

/// Runs the default detectors with other weights than the shipped ones.
pub fn find_with_weights(weights: &[u8], text: &[u8], spans: &mut Vec<Span>) {
    Detectors::new(&[]).find_with(Model(weights), &Value::new(text, None), spans);
}
