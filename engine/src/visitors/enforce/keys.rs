//! `detect` rules on the keys of maps and JSON objects, and on the names of headers.

use std::hash::BuildHasher;

use foldhash::{HashMap, HashSet};
use topicveil_rules::{Action, Detector};

use super::{Enforcer, Place};
use crate::actions::Masking;
use crate::crypto::{Content, Envelope, Form, Plaintext};
use crate::rules::CompiledRule;
use crate::unread::UnreadReason;
use crate::visitors::{names, writer_key};
use crate::walk::{Target, Value, WalkResult, print};

const NEEDS_DETERMINISTIC: &str = "PII in a name can be encrypted only with a deterministic \
    EncryptionKey: use one, or `mask`";
const MAY_COLLIDE: &str =
    "PII is in a name, and two names could get the same pseudonym: use `format: token`";
const CANNOT_CHANGE: &str = "PII is in a name, and its schema accepts no other in its place: keep the value out of the name";

/// Keeps the keys of one record apart, however they are masked.
#[derive(Default)]
pub(super) struct MaskedKeys {
    /// What each key that had to change has become.
    renamed: HashMap<Vec<u8>, Vec<u8>>,
    given: HashSet<Vec<u8>>,
    /// Hashes of the keys that stay. A chance match only skips a number.
    kept: HashSet<u64>,
    last_number: usize,
}

impl MaskedKeys {
    pub fn clear(&mut self) {
        if !self.renamed.is_empty() || !self.kept.is_empty() {
            *self = Self::default();
        }
    }

    /// `new_name` is the key as masks have left it, and gets a number if it would not be unique.
    fn make_unique(&mut self, key: &[u8], new_name: &mut Vec<u8>) {
        if let Some(earlier) = self.renamed.get(key) {
            return new_name.clone_from(earlier);
        }
        if new_name == key && !self.given.contains(key) {
            self.kept.insert(self.kept.hasher().hash_one(key));
            return;
        }
        let length = new_name.len();
        // Ordinary words are not tracked, so a mask that is one could meet its like.
        while new_name.is_empty()
            || !names::may_be_data(new_name)
            || self.given.contains(new_name)
            || self
                .kept
                .contains(&self.kept.hasher().hash_one(new_name.as_slice()))
        {
            self.last_number = self.last_number.max(1) + 1;
            new_name.truncate(length);
            print(format_args!("#{}", self.last_number), new_name);
        }
        self.given.insert(new_name.clone());
        self.renamed.insert(key.into(), new_name.clone());
    }
}

impl<'plan> Enforcer<'_, 'plan> {
    pub(super) fn act_on_key(
        &mut self,
        entry: &Place<'_, 'plan>,
        key: &Value,
        mut target: Target,
        new_name: &mut Vec<u8>,
    ) -> WalkResult {
        if let Some(envelope) = Envelope::parse(key.stored)
            && self.is_sealed(&envelope, self.selector.plan.enforces)?
        {
            return Ok(());
        }
        if !entry.state.detects {
            let mut around = entry
                .parent
                .into_iter()
                .flat_map(|it| self.selector.selected(it.state));
            if around.any(CompiledRule::hides_one_value) {
                self.count_unread(UnreadReason::MapKey);
            }
            return Ok(());
        }
        let (mut masking, mut encrypt, mut first_mask) = (Masking::default(), None, None);
        let (mut pseudonymize, unnamed) = (None, Place::root(entry.state));
        self.context.work.matching.masked_spans.clear();
        for (rule, &index) in self
            .selector
            .selected(entry.state)
            .zip(&entry.state.selected)
        {
            let acts = self.mode.acts() && rule.enforces();
            first_mask = first_mask.or((acts && rule.masks_spans()).then_some(rule));
            if !rule.detects() || rule.path.spells(key.text) || !self.matches(rule, &unnamed, key) {
                continue;
            }
            // Too many names of things pass for a person's to change a record's shape on that.
            let spans = &mut self.context.work.matching.spans;
            let count = spans.len();
            spans.retain(|span| span.detector != Detector::Person);
            let is_only_person = spans.is_empty();
            if spans.len() < count {
                let message = [rule.matcher.message(), Detector::Person.name()];
                self.report(rule, entry, key.text, Action::Report, message);
            }
            if is_only_person {
                continue;
            }
            self.report_match(rule, entry, key.text);
            match rule.action {
                _ if acts && rule.replaces() && !key.kind.is_text() => {
                    self.report(rule, entry, key.text, Action::Block, [CANNOT_CHANGE, ""]);
                }
                Action::Mask if acts => {
                    masking.add(&rule.mask, true, key);
                    self.note_spans(index);
                }
                Action::Encrypt if acts && rule.subject.is_some() => {
                    self.report(
                        rule,
                        entry,
                        key.text,
                        Action::Block,
                        [NEEDS_DETERMINISTIC, ""],
                    );
                }
                Action::Encrypt if acts => encrypt = encrypt.or(Some(rule)),
                Action::Pseudonymize if acts => pseudonymize = pseudonymize.or(Some(rule)),
                _ => {}
            }
        }
        let acting = encrypt.or(pseudonymize).or(first_mask);
        let Some(rule) = acting.filter(|_| key.kind.is_text()) else {
            return Ok(());
        };
        self.write_mask(entry, key, &masking, None, new_name);
        if let Some((rule, pseudonym)) =
            pseudonymize.and_then(|it| Some((it, it.final_pseudonym()?)))
        {
            if !pseudonym.format.is_unique() {
                self.report(rule, entry, key.text, Action::Block, [MAY_COLLIDE, ""]);
                return Ok(());
            }
            let text = std::mem::take(new_name);
            if (self.pseudonym((rule, pseudonym), entry, (key, &text), new_name)?).is_none() {
                return Ok(());
            }
        }
        self.context
            .work
            .matching
            .masked_keys
            .make_unique(key.stored, new_name);
        if encrypt.is_some() {
            let plaintext = std::mem::take(new_name);
            if !writer_key(self.context.resources, &rule.key)?
                .0
                .is_deterministic()
            {
                self.report(
                    rule,
                    entry,
                    key.text,
                    Action::Block,
                    [NEEDS_DETERMINISTIC, ""],
                );
                return Ok(());
            }
            self.seal(
                rule,
                entry,
                &Plaintext::new(&plaintext, Content::Raw),
                Form::Text,
                new_name,
            )?;
        }
        if new_name == key.stored {
            new_name.clear();
            return Ok(());
        }
        let before = target.edits.mark();
        if !key.admits(new_name, Content::Raw) || !target.write(new_name, Content::Raw) {
            self.report(rule, entry, key.text, Action::Block, [CANNOT_CHANGE, ""]);
        }
        self.limit_growth(rule, entry, target.edits, before);
        Ok(())
    }
}
