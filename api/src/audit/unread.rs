//! Counts of unread records by reason. Pods name the reasons, so their number and text are bounded.

use std::collections::BTreeMap;

/// Stands for the reasons that are not kept by name.
pub const OTHER_REASON: &str = "other";
const MAX_REASONS: usize = 16;
const MAX_REASON_LENGTH: usize = 40;

/// `text`, if it has the form of a reason's name.
pub fn reason_name(text: &str) -> &str {
    let is_legal = |c| matches!(c, 'a'..='z' | '0'..='9' | '-');
    if (1..=MAX_REASON_LENGTH).contains(&text.len()) && text.chars().all(is_legal) {
        text
    } else {
        OTHER_REASON
    }
}

/// Adds `more` to `sums`.
pub fn add_unread(sums: &mut BTreeMap<String, u64>, more: &BTreeMap<String, u64>) {
    for (reason, &records) in more.iter().filter(|(_, records)| **records > 0) {
        let name = reason_name(reason);
        let has_room = sums.len() < MAX_REASONS || sums.contains_key(name);
        let name = if has_room { name } else { OTHER_REASON };
        let sum = sums.entry(name.into()).or_default();
        *sum = sum.saturating_add(records);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_reasons_are_counted_in_bounded_space() {
        let reasons = (0..1000).map(|n| format!("reason-{n}"));
        let more = reasons.chain(["A b".into()]).map(|it| (it, 2)).collect();
        let mut sums = BTreeMap::new();
        add_unread(&mut sums, &more);
        assert_eq!((sums.len(), sums.values().sum()), (MAX_REASONS, 2002_u64));
        assert!(!sums.contains_key("A b"));
    }
}
