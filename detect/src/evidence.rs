//! What a field's name, or the label before a match, says a value is.

use super::text::{byte_before, first_digit, is_in_a_hex_code, run_end, run_start};
use super::vocabulary::{Word, is_ambiguous, is_english};
use super::{Detector, keys, spelling, telling_name, wrappers};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    None,
    /// `phone`, `card_number`, `lastName`.
    Names(Detector),
    /// `gsm`, `cell.value`: names it only if the value has the look of one.
    Hints(Detector),
    /// `tax_id`: some country's number for a person.
    NationalId,
    /// `customer`, `name`: often a person.
    Party,
    /// `user_id`: bare digits prove nothing, though an SSN may still be misused as one.
    Identifier,
    /// `order_id`, `timestamp`, `price`: a number a machine made.
    Serial,
    Version,
    /// `city`, `product`: not a person.
    Thing,
}

impl Evidence {
    pub fn of_name(name: &[u8]) -> Self {
        match read(name, Source::FieldName) {
            Self::Names(Detector::CreditCard)
                if is_in_a_hex_code(name, name.len() - 1) && is_in_a_hex_code(name, 0) =>
            {
                Self::None
            }
            said => said,
        }
    }

    /// What a parent adds. `is_distant` if the value is one of several that it may hold.
    pub fn of_parent(name: &[u8], is_distant: bool) -> Self {
        match read(name, Source::Parent) {
            // `phone.new` may count sales.
            Self::Names(Detector::Phone) if is_distant => Self::Hints(Detector::Phone),
            said => said,
        }
    }

    /// Whether it speaks against a finding.
    pub fn excuses(self) -> bool {
        matches!(
            self,
            Self::Identifier | Self::Serial | Self::Thing | Self::Version
        )
    }
}

/// How far before a match its label may start.
const LABEL_REACH: usize = 48;

/// A value under inspection, with what its field says of it.
pub struct Value<'a> {
    pub text: &'a [u8],
    pub field: Evidence,
    pub field_name: Option<&'a str>,
    /// With no words in it, a value is only what its field says.
    wordless: bool,
    trimmed_len: usize,
    digits: usize,
}

/// A sum that fits a byte lets the compiler count many at a time.
fn count_digits(chunk: &[u8]) -> usize {
    let digits = chunk.iter().map(|it| u8::from(it.is_ascii_digit()));
    digits.sum::<u8>().into()
}

impl<'a> Value<'a> {
    pub fn new(text: &'a [u8], field_name: Option<&'a str>) -> Self {
        Self {
            text,
            field: field_name.map_or(Evidence::None, wrappers::evidence_of),
            field_name,
            wordless: !text.iter().any(u8::is_ascii_alphabetic),
            trimmed_len: text.trim_ascii().len(),
            digits: text.chunks(u8::MAX.into()).map(count_digits).sum(),
        }
    }

    /// The start of each run of digits, or of none if the text has fewer digits than are `needed`.
    pub fn digit_runs(&self, needed: usize) -> impl Iterator<Item = usize> {
        let text = if self.digits < needed { &[] } else { self.text };
        let mut at = 0;
        std::iter::from_fn(move || {
            let start = at + first_digit(&text[at..])?;
            at = run_end(text, start, u8::is_ascii_digit);
            Some(start)
        })
    }

    pub fn is_only(&self, start: usize, end: usize) -> bool {
        end - start == self.trimmed_len
    }

    /// Whether the match is all there is to go by.
    pub fn is_without_context(&self, start: usize, end: usize) -> bool {
        self.field_name.is_none() && self.is_only(start, end)
    }

    /// What the words just before `at` say, or else the keys around it.
    pub fn label_before(&self, at: usize) -> Evidence {
        let words = &self.text[at.saturating_sub(LABEL_REACH)..at];
        match read(words, Source::Label) {
            Evidence::Names(Detector::CreditCard) if self.follows_a_hex_code(at) => Evidence::None,
            label @ (Evidence::None | Evidence::Party | Evidence::Thing) => {
                self.keys_around(at).unwrap_or(label)
            }
            label => label,
        }
    }

    /// Whether the last letter before `at` is in one, as the `cc` of a UUID is.
    fn follows_a_hex_code(&self, at: usize) -> bool {
        let floor = at.saturating_sub(LABEL_REACH);
        let letter = self.text[floor..at]
            .iter()
            .rposition(u8::is_ascii_alphabetic);
        letter.is_some_and(|letter| is_in_a_hex_code(self.text, floor + letter))
    }

    /// For `"phones":[{"type":"home","number":`. The field is the parent of the outermost key.
    fn keys_around(&self, at: usize) -> Option<Evidence> {
        let path = keys::path_to(self.text, at)?;
        let parents = path.parents().chain(self.field_name.map(str::as_bytes));
        let name = telling_name(path.key, parents);
        let is_read_already = name == path.key && !path.is_in_a_list;
        let name = str::from_utf8(&name).ok().filter(|_| !is_read_already)?;
        match wrappers::evidence_of(name) {
            Evidence::Party if self.field_names_pii() => None,
            said => (said != Evidence::None && !said.excuses()).then_some(said),
        }
    }

    fn field_names_pii(&self) -> bool {
        matches!(self.field, Evidence::Names(_) | Evidence::NationalId)
    }

    /// The evidence for a match at `at`: its label's, or else its field's.
    pub fn evidence_at(&self, at: usize) -> Evidence {
        match (self.label_before(at), self.field) {
            (Evidence::None, Evidence::Identifier | Evidence::Serial) if !self.wordless => {
                Evidence::None
            }
            (Evidence::None, field) => field,
            (Evidence::Hints(_), field) if self.field_names_pii() => field,
            (label, _) => label,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    FieldName,
    Parent,
    Label,
}

fn read(phrase: &[u8], source: Source) -> Evidence {
    if !phrase.is_ascii() {
        // The Russian `в` is spelt `v`, and is no version.
        let said = read_ascii(&spelling::in_ascii(phrase), source);
        if said != Evidence::None && !said.excuses() {
            return said;
        }
    }
    read_ascii(phrase, source)
}

fn read_ascii(phrase: &[u8], source: Source) -> Evidence {
    let mut trail = Trail::default();
    match read_words(phrase, source, &mut trail) {
        said if said.excuses() && (source == Source::Parent || trail.is_indirect(phrase)) => {
            Evidence::None
        }
        Evidence::None => trail.hint.map_or(Evidence::None, Evidence::Hints),
        said => said,
    }
}

/// Whether a phrase ends by speaking of an ID or an amount, even if too far off to excuse a value.
pub fn speaks_of_an_id(phrase: &[u8]) -> bool {
    let said = read_words(phrase, Source::Label, &mut Trail::default());
    matches!(said, Evidence::Identifier | Evidence::Serial)
}

/// What a reading passed on its way to the word that decided it.
#[derive(Default)]
struct Trail {
    hint: Option<Detector>,
    has_joint: bool,
    has_foreign_word: bool,
    /// Where that word starts.
    start: usize,
}

impl Trail {
    /// A word before a brace is a parent's.
    fn is_indirect(&self, phrase: &[u8]) -> bool {
        self.has_joint || self.has_foreign_word || phrase[self.start..].contains(&b'{')
    }
}

/// Reads from the last word back, since English puts the head of a phrase last.
fn read_words(phrase: &[u8], source: Source, trail: &mut Trail) -> Evidence {
    let in_prose = source == Source::Label
        && byte_before(phrase, phrase.len(), 1) == b' '
        && byte_before(phrase, phrase.len(), 2).is_ascii_alphabetic();
    let mut words = clause_backwards(phrase, source);
    let (mut numbered, mut has_security) = (false, false);
    // Past a link or an unknown word, only a word that names PII still describes the value.
    let mut distant = false;
    while let Some(word) = words.next() {
        trail.start = word.as_ptr().addr() - phrase.as_ptr().addr();
        let is_far = source == Source::Parent || source == Source::Label && trail.has_joint;
        let is_doubtful = is_far && !numbered && !has_security;
        let sense = match Word::of(word) {
            Word::Means(Evidence::Names(it)) if is_doubtful && is_ambiguous(word) => {
                Word::Hints(it)
            }
            Word::Means(Evidence::NationalId) if is_doubtful && is_ambiguous(word) => Word::Unknown,
            sense => sense,
        };
        trail.has_foreign_word |= matches!(sense, Word::Name | Word::Number) && !is_english(word);
        match sense {
            Word::Means(Evidence::Names(Detector::Person)) if distant => break,
            Word::Means(evidence @ Evidence::Names(_)) => return evidence,
            Word::Hints(detector) if numbered => return Evidence::Names(detector),
            Word::Hints(detector) => (trail.hint, distant) = (trail.hint.or(Some(detector)), true),
            Word::Means(Evidence::Version) if source == Source::Label && trail.hint.is_none() => {
                return Evidence::Version;
            }
            Word::Contact if numbered || in_prose => return Evidence::Names(Detector::Phone),
            Word::Call if in_prose => return Evidence::Names(Detector::Phone),
            Word::Number => numbered = true,
            Word::Filler => has_security |= word.eq_ignore_ascii_case(b"security"),
            Word::Joint => trail.has_joint = true,
            Word::Link => distant = true,
            Word::Unknown if numbered && word.eq_ignore_ascii_case(b"insurance") => {
                return of_insurance(words.next().unwrap_or_default());
            }
            Word::Unknown if numbered && word.eq_ignore_ascii_case(b"tax") => {
                return Evidence::NationalId;
            }
            Word::Unknown if source != Source::Label => distant = true,
            _ if distant => break,
            Word::Means(Evidence::Party) if numbered => return Evidence::Identifier,
            Word::Means(evidence) => return evidence,
            Word::Contact => return Evidence::Party,
            Word::Id => return of_id(words.next().unwrap_or_default()),
            Word::Name => return of_name(words.next(), source),
            Word::NamePart => return of_name_part(word, words),
            Word::Call | Word::FreeText | Word::Unknown => break,
        }
    }
    Evidence::None
}

fn of_id(qualifier: &[u8]) -> Evidence {
    let is = |word: &str| qualifier.eq_ignore_ascii_case(word.as_bytes());
    match Word::of(qualifier) {
        _ if is("tax") || is("national") || is("government") => Evidence::NationalId,
        // A `card_id` may be the card's number or a row's.
        Word::Means(Evidence::Names(_)) => Evidence::None,
        Word::Means(Evidence::Serial | Evidence::Thing) => Evidence::Serial,
        Word::Means(Evidence::Version) => Evidence::Version,
        _ => Evidence::Identifier,
    }
}

fn of_insurance(qualifier: &[u8]) -> Evidence {
    if qualifier.eq_ignore_ascii_case(b"social") {
        Evidence::Names(Detector::CaSin)
    } else if qualifier.eq_ignore_ascii_case(b"national") {
        Evidence::Names(Detector::UkNino)
    } else {
        Evidence::None
    }
}

/// `name.first` and `nom_de_famille`, though not `file_name_full`.
fn of_name_part<'a>(part: &[u8], before: impl Iterator<Item = &'a [u8]>) -> Evidence {
    let mut before = before
        .map(Word::of)
        .filter(|word| !matches!(word, Word::Filler | Word::Joint));
    let is_any_names = part.eq_ignore_ascii_case(b"full") || part.eq_ignore_ascii_case(b"legal");
    match (before.next() == Some(Word::Name)).then(|| before.next()) {
        None | Some(Some(Word::Means(Evidence::Thing))) => Evidence::None,
        Some(Some(Word::Unknown)) if is_any_names => Evidence::None,
        Some(_) => Evidence::Names(Detector::Person),
    }
}

fn of_name(qualifier: Option<&[u8]>, source: Source) -> Evidence {
    match qualifier.map(Word::of) {
        Some(Word::NamePart | Word::Contact)
        | Some(Word::Means(Evidence::Party | Evidence::Names(Detector::Person))) => {
            Evidence::Names(Detector::Person)
        }
        Some(Word::Means(Evidence::Thing | Evidence::Serial | Evidence::Version)) => {
            Evidence::Thing
        }
        Some(_) if source != Source::Label => Evidence::None,
        _ => Evidence::Party,
    }
}

/// Splits at anything but letters, and where camel case starts a word.
pub fn words_backwards(phrase: &[u8]) -> impl Iterator<Item = &[u8]> {
    clause_backwards(phrase, Source::FieldName)
}

/// The words, which for a label end at another number or clause.
fn clause_backwards(mut phrase: &[u8], source: Source) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let end = run_start(phrase, phrase.len(), |b| !b.is_ascii_alphabetic());
        // A label belongs to the first number after it, but `phone2` is still a label.
        let skipped = &phrase[end..];
        let digits = skipped.iter().filter(|b| b.is_ascii_digit()).count();
        let suffix = usize::from(skipped.first().is_some_and(u8::is_ascii_digit));
        let ends_clause = skipped
            .iter()
            .any(|b| matches!(b, b',' | b';' | b'&' | b'|'));
        if end == 0 || (source == Source::Label && (digits > suffix || ends_clause)) {
            return None;
        }
        let start = match run_start(phrase, end, u8::is_ascii_lowercase) {
            start if start == end => run_start(phrase, end, u8::is_ascii_uppercase),
            start => start - usize::from(byte_before(phrase, start, 1).is_ascii_uppercase()),
        };
        let word = &phrase[start..end];
        phrase = &phrase[..start];
        Some(word)
    })
}
