//! Sorts the characters beyond ASCII into the kinds that one expression tells apart.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use foldhash::HashMap;
use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind, Repetition};

use crate::cache::Cache;

const FIRST: char = '\u{80}';
/// Characters up to U+FFFF are looked up by blocks of this many.
const BLOCK: usize = 32;
const BLOCKS: usize = 0x1_0000 / BLOCK;
/// An expression that makes no more runs than this is small even if it is not reduced.
const FEW_RUNS: usize = 16;

/// Inclusive ranges beyond ASCII, in order.
type Set = Vec<(char, char)>;

/// Rules mostly differ in their ASCII, and so can share an alphabet.
static RECENT: LazyLock<Cache<BTreeSet<Set>, Option<Arc<Alphabet>>>> =
    LazyLock::new(|| Cache::new(32));

pub(super) struct Alphabet {
    /// Where each run of characters of one kind starts, in order from [`FIRST`].
    starts: Box<[char]>,
    /// The kind of each run.
    kinds: Box<[u16]>,
    /// The run that each block starts in.
    first_runs: Box<[u16]>,
    /// The first character of each kind.
    pub representatives: Box<[char]>,
}

impl Alphabet {
    /// None if the expression can match a part of a character, as `(?-u:.)` does.
    pub fn of(hir: &Hir) -> Option<Arc<Self>> {
        if !hir.properties().is_utf8() {
            return None;
        }
        let mut sets = BTreeSet::new();
        collect_sets(hir, &mut sets);
        if hir.properties().look_set().contains_word_unicode() {
            collect_sets(&regex_syntax::parse(r"\w").ok()?, &mut sets);
        }
        RECENT.get_or_make(&sets, || Self::separating(&sets).map(Arc::new))
    }

    /// Two characters are of one kind if every set has both or neither.
    fn separating(sets: &BTreeSet<Set>) -> Option<Self> {
        let ranges = sets.iter().flatten();
        let edges = ranges.flat_map(|&(first, last)| [Some(first), (last..=char::MAX).nth(1)]);
        let mut starts: Vec<char> = edges.flatten().chain([FIRST]).collect();
        starts.sort_unstable();
        starts.dedup();

        let (mut labels, mut unused) = (vec![0_usize; starts.len()], 1);
        for set in sets {
            let mut relabelled = HashMap::default();
            for &(first, last) in set {
                let from = starts.partition_point(|&start| start < first);
                let to = starts.partition_point(|&start| start <= last);
                for label in &mut labels[from..to] {
                    let fresh = unused + relabelled.len();
                    *label = *relabelled.entry(*label).or_insert(fresh);
                }
            }
            unused += relabelled.len();
        }

        let (mut kind_of_label, mut representatives) = (HashMap::default(), Vec::new());
        let kinds = labels.iter().zip(&starts).map(|(label, &start)| {
            let kind = kind_of_label.entry(label).or_insert_with(|| {
                representatives.push(start);
                representatives.len() - 1
            });
            u16::try_from(*kind).ok()
        });
        let first_runs =
            (0..BLOCKS).map(|block| u16::try_from(run_of(block * BLOCK, &starts)).ok());
        // Copied, since shrinking in place leaves gaps in the heap.
        Some(Self {
            first_runs: first_runs.collect::<Option<Vec<_>>>()?[..].into(),
            kinds: kinds.collect::<Option<Vec<_>>>()?[..].into(),
            starts: starts[..].into(),
            representatives: representatives.into(),
        })
    }

    /// For a character beyond ASCII, the index of its representative.
    #[inline]
    pub fn kind(&self, character: char) -> usize {
        let Some(&first) = self.first_runs.get(character as usize / BLOCK) else {
            return self.kinds[run_of(character as usize, &self.starts)].into();
        };
        let mut run = usize::from(first);
        while self.starts.get(run + 1).is_some_and(|&it| it <= character) {
            run += 1;
        }
        self.kinds[run].into()
    }

    pub fn has_few_runs(&self) -> bool {
        self.starts.len() <= FEW_RUNS
    }

    /// The same expression, for texts of ASCII and representatives only.
    pub fn reduce(&self, hir: &Hir) -> Hir {
        let each = |parts: &[Hir]| parts.iter().map(|part| self.reduce(part)).collect();
        match hir.kind() {
            HirKind::Class(Class::Unicode(class)) => {
                let ranges = class.ranges();
                let ascii = (ranges.iter().take_while(|it| it.start().is_ascii()))
                    .map(|it| ClassUnicodeRange::new(it.start(), it.end().min('\x7f')));
                let others = self.representatives.iter().filter(|&&character| {
                    let next = ranges.partition_point(|it| it.end() < character);
                    ranges.get(next).is_some_and(|it| it.start() <= character)
                });
                let others = others.map(|&it| ClassUnicodeRange::new(it, it));
                Hir::class(Class::Unicode(ClassUnicode::new(ascii.chain(others))))
            }
            HirKind::Repetition(repetition) => Hir::repetition(Repetition {
                sub: Box::new(self.reduce(&repetition.sub)),
                ..*repetition
            }),
            HirKind::Capture(group) => self.reduce(&group.sub),
            HirKind::Concat(parts) => Hir::concat(each(parts)),
            HirKind::Alternation(options) => Hir::alternation(each(options)),
            // A literal's characters are each alone in their kind, and so represent themselves.
            HirKind::Literal(_) | HirKind::Class(_) | HirKind::Empty | HirKind::Look(_) => {
                hir.clone()
            }
        }
    }

    /// The text in ASCII and representatives.
    pub fn transliterate(&self, text: &[u8]) -> String {
        let mut out = String::with_capacity(text.len());
        out.extend(String::from_utf8_lossy(text).chars().map(
            |character| match character.is_ascii() {
                true => character,
                false => self.representatives[self.kind(character)],
            },
        ));
        out
    }
}

fn run_of(code: usize, starts: &[char]) -> usize {
    let next = starts.partition_point(|&start| start as usize <= code);
    next.saturating_sub(1)
}

fn collect_sets(hir: &Hir, sets: &mut BTreeSet<Set>) {
    match hir.kind() {
        HirKind::Literal(literal) => {
            let text = String::from_utf8_lossy(&literal.0);
            let others = text.chars().filter(|it| !it.is_ascii());
            sets.extend(others.map(|it| vec![(it, it)]));
        }
        HirKind::Class(Class::Unicode(class)) if !class.is_ascii() => {
            let others = class.iter().filter(|it| it.end() >= FIRST);
            sets.insert(others.map(|it| (it.start().max(FIRST), it.end())).collect());
        }
        other => other.subs().iter().for_each(|sub| collect_sets(sub, sets)),
    }
}
