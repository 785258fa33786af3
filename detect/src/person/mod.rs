//! People's names. A logistic regression scores each word from name lists, letter case and the
//! words around it, and neighbouring words that score well become one name.

mod features;
pub mod lexicon;
mod proper_name;
mod scripts;
mod words;

pub use features::for_each_window;
pub use proper_name::is_proper_name;
pub(crate) use scripts::is_name_in_another_script;

use super::evidence::{Evidence, Value};
use super::text::{class_changes, run_start};
use super::{Detector, Found};
use features::{Window, for_each_window_with};
use words::Caseless;

/// 65,536 little-endian 16-bit weights, in 256ths of a unit of log-odds.
#[derive(Clone, Copy)]
pub struct Model<'a>(pub &'a [u8]);

static WEIGHTS: &[u8; 1 << 17] = include_bytes!("../data/person.bin");

impl Model<'_> {
    pub const SHIPPED: Model<'static> = Model(WEIGHTS);

    fn score(self, window: &Window) -> i32 {
        // With the length in the type, no feature needs a bounds check.
        let Some(weights) = self.0.as_chunks::<2>().0.first_chunk::<{ 1 << 16 }>() else {
            return 0;
        };
        let mut score = 0;
        window.features(|feature| {
            score += i32::from(i16::from_le_bytes(weights[usize::from(feature)]));
        });
        score
    }
}

/// A name needs one word that scores this much.
const SURE: i32 = -128;
/// It extends over neighbours that score this much.
const PLAUSIBLE: i32 = -448;
/// What is enough where the field or label is one such as `customer`.
const SURE_FOR_A_PARTY: i32 = -448;
/// A longer value is prose, whatever its field is called.
const LONGEST_NAME: usize = 80;

/// Neighbouring words that may be one name.
struct Run {
    start: usize,
    end: usize,
    best: i32,
}

pub fn find(model: Model, value: &Value, found: Found) {
    let trimmed = value.text.trim_ascii();
    let start = value.text.len() - value.text.trim_ascii_start().len();
    let is_short = trimmed.len() <= LONGEST_NAME;
    match value.field {
        Evidence::Names(Detector::Person)
            if is_short && proper_name::could_fill_a_name_field(trimmed) =>
        {
            return found(start, start + trimmed.len());
        }
        Evidence::Thing | Evidence::Version if is_short && is_a_phrase(trimmed) => return,
        _ => {}
    }
    // In UTF-8, the other scripts start at this byte.
    if value.text.iter().fold(0, |highest, &b| b.max(highest)) >= 0xCE {
        scripts::find(value, found);
        find_without_capitals(model, value, found);
    }
    for_each_name(model, value, Caseless::Skipped, &mut |from, to| {
        // Half of "Smith, John" is not to be left behind.
        match is_short && is_proper_name(trimmed) {
            true => found(start, start + trimmed.len()),
            false => found(from, to),
        }
    });
}

/// With no capitals to go by, the model takes many a word that it has never seen for a name. So it
/// judges such scripts only where the field, a label or a greeting suggests a person.
#[cold]
fn find_without_capitals(model: Model, value: &Value, found: Found) {
    let is_a_persons = matches!(
        value.field,
        Evidence::Party | Evidence::Names(Detector::Person)
    );
    let mut chunks = value.text.utf8_chunks();
    if !chunks.any(|chunk| chunk.valid().contains(scripts::is_caseless)) {
        return;
    }
    for_each_name(model, value, Caseless::Read, &mut |start, end| {
        if is_a_persons
            || scripts::is_labelled_a_person(value, start)
            || is_addressed(value.text, start, end)
        {
            found(start, end);
        }
    });
}

/// Whether the run follows a word such as `Dear`, or has taken one in.
fn is_addressed(text: &[u8], start: usize, end: usize) -> bool {
    const ADDRESSES: [&str; 12] = [
        "attn", "dear", "dr", "hello", "hey", "hi", "miss", "mr", "mrs", "ms", "prof", "thanks",
    ];
    let word_end = run_start(text, start, |b| b" .,:".contains(b));
    let word_start = run_start(text, word_end, u8::is_ascii_alphabetic);
    let is_an_address = |word: &[u8]| {
        ADDRESSES
            .iter()
            .any(|it| word.eq_ignore_ascii_case(it.as_bytes()))
    };
    let mut words = text[word_start..end].split(|b| !b.is_ascii_alphabetic());
    words.any(is_an_address)
}

fn for_each_name(model: Model, value: &Value, caseless: Caseless, found: Found) {
    let mut run: Option<Run> = None;
    let mut finish = |run: Option<Run>| {
        if let Some(run) = run.filter(|run| is_a_name(value, run)) {
            found(run.start, run.end);
        }
    };
    let is_skipped = |at| caseless == Caseless::Skipped && scripts::is_caseless_at(value.text, at);
    for_each_window_with(value.text, caseless, |window| {
        let word = window.word();
        if run.is_some() && !word.continues(window.previous()) {
            finish(run.take());
        }
        let score = if word.could_be_a_name() && !is_skipped(word.start) {
            model.score(window)
        } else {
            i32::MIN
        };
        if score >= PLAUSIBLE {
            let run = run.get_or_insert(Run {
                start: word.start,
                end: word.end,
                best: score,
            });
            (run.end, run.best) = (word.end, run.best.max(score));
        } else if run.is_some() && !proper_name::links_names(&value.text[word.start..word.end]) {
            finish(run.take());
        }
    });
    finish(run);
}

/// Unlike a sentence or a piece of JSON, which may mention anyone.
fn is_a_phrase(text: &[u8]) -> bool {
    text.split(|&b| b == b' ').count() <= 4 && !text.iter().any(|b| b"{:=".contains(b))
}

/// Base64 spells a short name between its `+` and `/` now and then, and so do pairs such as `ed:ff`.
fn is_inside_a_hash(text: &[u8], run: &Run) -> bool {
    const LONGEST_HASH: usize = 88;
    if run.end - run.start > 5 {
        return false;
    }
    let belongs = |b: &&u8| b.is_ascii_alphanumeric() || b"+/=:".contains(b);
    let before = text[..run.start]
        .iter()
        .rev()
        .take(LONGEST_HASH)
        .take_while(belongs);
    let after = text[run.end..]
        .iter()
        .take(LONGEST_HASH)
        .take_while(belongs);
    let token = &text[run.start - before.count()..run.end + after.count()];
    let is_pair = |part: &[u8]| part.len() == 2 && part.iter().all(u8::is_ascii_hexdigit);
    let unpadded = &token[..run_start(token, token.len(), |&b| b == b'=')];
    let is_base64 = token.len().is_multiple_of(4) && !unpadded.iter().any(|b| b":=".contains(b));
    let is_padded = unpadded.len() < token.len();
    token.len() >= 8
        && (token.split(|&b| b == b':').all(is_pair)
            || is_base64 && class_changes(token) * 5 + usize::from(is_padded) * 10 >= token.len())
}

fn is_a_name(value: &Value, run: &Run) -> bool {
    let label_end = run_start(value.text, run.start, |b| b" \"'\\".contains(b));
    let evidence = match value.text[..label_end].last() {
        Some(b':' | b'=') => value.label_before(run.start),
        _ if value.is_only(run.start, run.end) => value.field,
        _ => Evidence::None,
    };
    let is_an_initial = run.end - run.start == 1;
    !is_an_initial
        && match evidence {
            Evidence::Thing | Evidence::Version => false,
            Evidence::Party | Evidence::Names(Detector::Person) => run.best >= SURE_FOR_A_PARTY,
            _ => run.best >= SURE,
        }
        && !is_inside_a_hash(value.text, run)
}
