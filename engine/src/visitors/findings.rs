//! What the rules found in one record.

use std::sync::Arc;

use foldhash::HashMap;
use topicveil_rules::{Action, Part};

/// Distinct findings kept for one record. The first that blocks or quarantines is kept even past this.
const MAX_PER_RECORD: usize = 256;
const MAX_REMEMBERED: usize = 1024;

/// Never holds a matched value.
#[derive(Debug, PartialEq, Eq, Hash, Clone)]
pub struct Finding {
    /// `shop/customer[0]`; the set's name alone for an unreadable record; empty for an envelope
    /// that will not open.
    pub rule: String,
    pub part: Part,
    pub record: Option<String>,
    pub field: String,
    pub message: String,
    /// What was done, or would be done without `dry_run`.
    pub action: Action,
    pub dry_run: bool,
}

/// A finding that borrows its text.
pub(crate) struct FindingRef<'a> {
    pub rule: &'a str,
    pub part: Part,
    pub record: Option<&'a str>,
    pub field: &'a str,
    /// The message, in pieces.
    pub message: [&'a str; 2],
    pub action: Action,
    pub dry_run: bool,
}

impl<'a> FindingRef<'a> {
    /// For a finding that is about no one field.
    pub fn of_record(rule: &'a str, part: Part, action: Action, message: [&'a str; 2]) -> Self {
        Self {
            rule,
            part,
            record: None,
            field: "",
            message,
            action,
            dry_run: false,
        }
    }

    fn is(&self, finding: &Finding) -> bool {
        let [message, detail] = self.message;
        (self.part, self.action, self.dry_run) == (finding.part, finding.action, finding.dry_run)
            && same(self.rule, &finding.rule)
            && same(self.field, &finding.field)
            && self.record == finding.record.as_deref()
            && (finding.message.split_at_checked(message.len()))
                .is_some_and(|(start, end)| same(start, message) && same(end, detail))
    }
}

/// An empty string's pointer dangles, and glibc's AVX-512 `memcmp` is very slow on such a one.
#[inline]
fn same(one: &str, other: &str) -> bool {
    one.len() == other.len() && (one.is_empty() || one == other)
}

/// Lists each finding once per record, and remembers it so that the next record allocates nothing.
#[derive(Default)]
pub(crate) struct Findings {
    /// This record's, and then the rest of the last record's for as long as the two have been the same.
    list: Vec<Arc<Finding>>,
    /// For each of those, the serial of the rule whose usual finding it is.
    serials: Vec<Option<u64>>,
    count: usize,
    /// Each finding, with the place in `list` that it last had. Not a cache that evicts: one that
    /// went in the middle of a record would be listed twice.
    remembered: HashMap<Box<[u8]>, (Arc<Finding>, usize)>,
    key: Vec<u8>,
}

impl Findings {
    #[inline]
    pub fn list(&self) -> &[Arc<Finding>] {
        &self.list[..self.count]
    }

    #[inline]
    pub fn clear(&mut self) {
        self.count = 0;
        if self.remembered.len() > MAX_REMEMBERED {
            self.remembered.clear();
            self.truncate(0);
        }
    }

    pub fn truncate(&mut self, length: usize) {
        self.count = self.count.min(length);
        self.list.truncate(self.count);
        self.serials.truncate(self.count);
    }

    /// The findings on which this is really done.
    pub fn doing(&self, action: Action) -> impl Iterator<Item = &Finding> {
        let all = self.list().iter().map(Arc::as_ref);
        all.filter(move |finding| finding.action == action && !finding.dry_run)
    }

    pub fn blocking(&self) -> Option<&Finding> {
        self.doing(Action::Block).next()
    }

    /// Lists a rule's usual finding with no comparison of its texts, if the last record had it at this point.
    #[inline]
    pub fn repeat(&mut self, serial: u64, record: Option<&str>) -> bool {
        let is_next = self.serials.get(self.count) == Some(&Some(serial))
            && self.list[self.count].record.as_deref() == record;
        self.count += usize::from(is_next);
        is_next
    }

    /// Says that the finding at `place`, if there is one, depends only on this rule and the record's name.
    pub fn set_usual(&mut self, place: usize, serial: u64) {
        if place < self.count {
            self.serials[place] = Some(serial);
        }
    }

    pub fn add(&mut self, draft: &FindingRef) {
        let decides = matches!(draft.action, Action::Block | Action::Quarantine) && !draft.dry_run;
        if self.count >= MAX_PER_RECORD && (!decides || self.doing(draft.action).next().is_some()) {
            return;
        }
        // It then has the place that it last had, which spares a look-up.
        if self.list.get(self.count).is_some_and(|it| draft.is(it)) {
            self.count += 1;
            return;
        }
        self.truncate(self.count);
        if let Some(finding) = self.unless_listed(draft) {
            self.list.push(finding);
            self.serials.push(None);
            self.count += 1;
        }
    }

    fn unless_listed(&mut self, draft: &FindingRef) -> Option<Arc<Finding>> {
        self.key.clear();
        self.key
            .extend_from_slice(&[draft.part as u8, draft.action as u8, draft.dry_run.into()]);
        let [message, detail] = draft.message;
        for text in [
            draft.rule,
            draft.record.unwrap_or(""),
            draft.field,
            message,
            detail,
        ] {
            self.key.extend_from_slice(text.as_bytes());
            self.key.push(0xff);
        }
        if let Some((finding, place)) = self.remembered.get_mut(self.key.as_slice()) {
            let listed = self.list.get(*place);
            if listed.is_some_and(|listed| Arc::ptr_eq(listed, finding)) {
                return None;
            }
            *place = self.list.len();
            return Some(finding.clone());
        }
        let finding = Arc::new(Finding {
            rule: draft.rule.into(),
            part: draft.part,
            record: draft.record.map(Into::into),
            field: draft.field.into(),
            message: draft.message.concat(),
            action: draft.action,
            dry_run: draft.dry_run,
        });
        if self.remembered.len() < 2 * MAX_REMEMBERED {
            self.remembered.insert(
                self.key.as_slice().into(),
                (finding.clone(), self.list.len()),
            );
        }
        Some(finding)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_finding_is_listed_once_whatever_the_records_before_had() {
        let (mut random, mut findings) = (fastrand::Rng::with_seed(7), Findings::default());
        for _ in 0..2000 {
            findings.clear();
            let mut distinct = Vec::new();
            for _ in 0..random.usize(..6) {
                let detail = ["a", "b", "c"][random.usize(..3)];
                let draft = FindingRef::of_record("r", Part::Value, Action::Mask, ["", detail]);
                let (place, serial) = (findings.list().len(), detail.as_bytes()[0].into());
                if random.bool() || !findings.repeat(serial, None) {
                    findings.add(&draft);
                    findings.set_usual(place, serial);
                }
                if !distinct.contains(&detail) {
                    distinct.push(detail);
                }
            }
            assert!(findings.list().iter().map(|it| &it.message).eq(&distinct));
        }
    }
}
