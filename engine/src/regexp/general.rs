//! The `regex` crate's own matcher, for an expression that fits no table.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use regex_automata::Input;
use regex_automata::meta::{Cache, Regex};
use regex_automata::nfa::thompson::WhichCaptures;
use regex_syntax::hir::Hir;

use super::MAX_COMPILED_BYTES;
use super::alphabet::Alphabet;

/// For the crate's optional table that speeds up `\b`, which would otherwise take up to 1 MiB.
const MAX_ONE_PASS_BYTES: usize = 64 << 10;
/// Left alone, that crate keeps megabytes of search state for each expression on each thread.
/// This much is kept between searches, by all expressions together.
const MAX_KEPT_BYTES: usize = 16 << 20;
static KEPT_BYTES: AtomicUsize = AtomicUsize::new(0);

pub(super) struct General {
    regex: Regex,
    /// What the expression was reduced to, if it was.
    alphabet: Option<Arc<Alphabet>>,
    idle: Mutex<Idle>,
}

/// Boxed, since one is over a kilobyte and is moved twice in each search.
type Idle = Vec<Box<SearchState>>;

struct SearchState {
    cache: Cache,
    /// Its share of [`KEPT_BYTES`].
    counted: usize,
}

impl General {
    /// None if it is too large.
    pub fn new(hir: &Hir, alphabet: Option<Arc<Alphabet>>) -> Option<Box<Self>> {
        let config = Regex::config()
            .utf8_empty(false)
            .which_captures(WhichCaptures::Implicit)
            .onepass_size_limit(Some(MAX_ONE_PASS_BYTES))
            .nfa_size_limit(Some(MAX_COMPILED_BYTES));
        let regex = Regex::builder().configure(config).build_from_hir(hir);
        Some(Box::new(Self {
            regex: regex.ok()?,
            alphabet,
            idle: Mutex::default(),
        }))
    }

    pub fn size(&self) -> usize {
        self.regex.memory_usage()
    }

    pub fn is_match(&self, text: &[u8]) -> bool {
        match &self.alphabet {
            Some(_) if text.is_ascii() => self.search(text),
            Some(alphabet) => self.search(alphabet.transliterate(text).as_bytes()),
            None => {
                self.search(text)
                    || (str::from_utf8(text).is_err()
                        && self.search(String::from_utf8_lossy(text).as_bytes()))
            }
        }
    }

    fn search(&self, text: &[u8]) -> bool {
        let kept = self.idle().pop();
        let mut state = kept.unwrap_or_else(|| {
            let cache = self.regex.create_cache();
            Box::new(SearchState { cache, counted: 0 })
        });
        let input = Input::new(text).earliest(true);
        let found = self.regex.search_half_with(&mut state.cache, &input);
        if state.count_growth() {
            self.idle().push(state);
        }
        found.is_some()
    }

    fn idle(&self) -> MutexGuard<'_, Idle> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl SearchState {
    /// Returns whether there is room to keep it.
    fn count_growth(&mut self) -> bool {
        // The crate counts the lengths of its vectors, whose capacities may be double.
        let size = size_of::<Self>() + 2 * self.cache.memory_usage();
        let growth = size.saturating_sub(self.counted);
        self.counted += growth;
        growth == 0 || KEPT_BYTES.fetch_add(growth, Ordering::Relaxed) + growth <= MAX_KEPT_BYTES
    }
}

impl Drop for SearchState {
    fn drop(&mut self) {
        KEPT_BYTES.fetch_sub(self.counted, Ordering::Relaxed);
    }
}
