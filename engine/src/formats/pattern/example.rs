//! Writes a text that follows an expression. Lookarounds are ignored, so the caller checks it.
//!
//! Stored records hold these texts in place of values that ride in headers, and are restored only
//! while the two are equal. So what an attempt gives must never change.

use regex_syntax::hir::{Class, Hir, HirKind};

use super::dialect::Lookaround;
use super::search::contains;

/// In characters.
pub(crate) const MAX_LENGTH: usize = 4096;
const MAX_STEPS: usize = 16 * MAX_LENGTH;
/// Attempts that repeat one character, before those that mix them.
const UNIFORM_ATTEMPTS: usize = 3;
const PREFERRED: &str =
    "01xX23456789abcdefghijklmnopqrstuvwyzABCDEFGHIJKLMNOPQRSTUVWYZ*-_.!@#$%&+/:= ";

pub(super) fn write(hir: &Hir, length: usize, attempt: usize) -> Option<String> {
    let write = |lacking| {
        let mut writer = Writer {
            out: Vec::new(),
            lacking,
            attempt,
            state: attempt as u64,
            steps: MAX_STEPS,
        };
        writer.write(hir).map(|()| writer.out)
    };
    let shortest = write(0)?;
    // Later attempts grow, as a lookahead or the need to differ may take more characters.
    let lacking = length.saturating_sub(shortest.len()) + attempt / UNIFORM_ATTEMPTS % 16;
    Some(write(lacking)?.into_iter().collect())
}

struct Writer {
    out: Vec<char>,
    /// How many characters optional repeats should still add.
    lacking: usize,
    attempt: usize,
    state: u64,
    steps: usize,
}

impl Writer {
    fn write(&mut self, hir: &Hir) -> Option<()> {
        self.steps = self.steps.checked_sub(1)?;
        match hir.kind() {
            HirKind::Empty | HirKind::Look(_) => {}
            HirKind::Literal(literal) => self.out.extend(str::from_utf8(&literal.0).ok()?.chars()),
            HirKind::Class(class) => {
                let character = self.character(class)?;
                self.out.push(character);
            }
            HirKind::Capture(group) if Lookaround::of(group).is_some() => {}
            HirKind::Capture(group) => self.write(&group.sub)?,
            HirKind::Concat(parts) => parts.iter().try_for_each(|part| self.write(part))?,
            HirKind::Alternation(options) => {
                let option = self.choose(options.len());
                self.write(options.get(option)?)?;
            }
            HirKind::Repetition(repetition) => {
                (0..repetition.min).try_for_each(|_| self.write(&repetition.sub))?;
                for _ in repetition.min..repetition.max.unwrap_or(u32::MAX) {
                    let (start, lacking) = (self.out.len(), self.lacking);
                    if lacking > 0 {
                        self.write(&repetition.sub)?;
                    }
                    if self.out.len() == start {
                        break;
                    }
                    self.lacking = lacking.saturating_sub(self.out.len() - start);
                }
            }
        }
        (self.out.len() <= MAX_LENGTH).then_some(())
    }

    fn character(&mut self, class: &Class) -> Option<char> {
        let mut options: Vec<char> = PREFERRED
            .chars()
            .filter(|&it| contains(class, it))
            .collect();
        if let (true, Class::Unicode(class)) = (options.is_empty(), class) {
            options.extend(class.iter().flat_map(|it| it.start()..=it.end()).take(64));
        }
        options.get(self.choose(options.len())).copied()
    }

    fn choose(&mut self, count: usize) -> usize {
        // Knuth's MMIX generator, spelled out because a library's sequence may change.
        self.state = (self.state.wrapping_mul(6_364_136_223_846_793_005))
            .wrapping_add(1_442_695_040_888_963_407);
        let number = match self.attempt {
            ..UNIFORM_ATTEMPTS => self.attempt,
            _ => (self.state >> 33) as usize,
        };
        number % count.max(1)
    }
}
