//! Chooses the action that suits what a field holds, and its type. It is `encrypt` unless there is
//! a reason, because a false alarm under `mask` would destroy data.

use topicveil_rules::{Detector, Part};

use super::finding::Finding;

const ABOUT_KEYS: &str = "\
    # NOT PROTECTED, only reported: rewriting a record's key changes partitioning and compaction.
    # To encrypt it, create a deterministic EncryptionKey, grant it to the writers, and set
    # `action: encrypt` and `encrypt: {key: ITS_NAME}`. A tombstone then no longer deletes the records
    # that have the earlier plaintext key: rewrite them with `topicveil migrate`.";
const ABOUT_NAMES: &str = "\
    # NOT PROTECTED, only reported: this rule meets PII in the names of entries. Set `action: mask`,
    # or `action: encrypt` with `encrypt: {key: ITS_NAME}` for a deterministic EncryptionKey.";
const ABOUT_HEADERS: &str = "\
    # This type cannot hold ciphertext, so it is zeroed and the ciphertext goes in a header.
    # A sink that drops headers loses the value.";
const ABOUT_NO_ROOM: &str = "\
    # NOT PROTECTED, only reported: this type cannot hold ciphertext, and a file has no header for it.
    # Set `action: mask` or, for a topic, `action: encrypt` and `encrypt: {inHeader: true}`.";
const ABOUT_COLUMNS: &str = "\
    # This type cannot hold ciphertext, so the column becomes strings. `topicveil cat` restores it.";
const ABOUT_DOUBT: &str = "\
    # NOT PROTECTED, only reported: the confidence is low. If it is personal, set `action: encrypt`.";
const ABOUT_SECRETS: &str = "\
    # CANNOT BE UNDONE: a password or a card code should not be stored, even encrypted.
    # If a reader needs it, set `action: encrypt`.";
const ABOUT_DATES: &str = "\
    # CANNOT BE UNDONE: a date cannot hold ciphertext, so only its year is kept.
    # If a reader needs the day, remove `mask`, and set `action: encrypt` and `encrypt: {inHeader: true}`.";

pub(super) struct Action {
    /// Comment lines, with no indent before the first.
    pub note: Option<&'static str>,
    /// The lines of the rule.
    pub settings: &'static [&'static str],
}

/// Where the rule will act.
pub(super) struct Placement {
    pub part: Part,
    pub is_for_topic: bool,
    /// It would find PII in the names of entries.
    pub meets_names: bool,
    /// It meets no value but those that the finding is about, or others like them.
    pub may_mask: bool,
}

/// The mask that suits the field, were it the only one that the rule meets.
pub(super) fn mask_for(finding: &Finding) -> Option<Action> {
    let field = finding.field;
    let (note, settings): (_, &[_]) = match () {
        _ if finding.is_safe_to_mask_as(Detector::Secret) => (ABOUT_SECRETS, &["action: mask"]),
        _ if field.is_date
            && field.needs_header
            && finding.is_safe_to_mask_as(Detector::BirthDate) =>
        {
            (ABOUT_DATES, &["action: mask", "mask: {date: year}"])
        }
        _ => return None,
    };
    let note = Some(note);
    Some(Action { note, settings })
}

pub(super) fn choose(finding: &Finding, placement: &Placement) -> Action {
    const REPORT: &[&str] = &["action: report"];
    const ENCRYPT: &[&str] = &["action: encrypt"];
    let field = finding.field;
    let mask = mask_for(finding).filter(|_| placement.may_mask);
    let (note, settings) = match (placement.part, mask) {
        (Part::Key, _) => (Some(ABOUT_KEYS), REPORT),
        // Encrypting a name with a randomized key would block its record.
        _ if placement.meets_names => (Some(ABOUT_NAMES), REPORT),
        _ if finding.is_doubtful() => (Some(ABOUT_DOUBT), REPORT),
        (_, Some(mask)) => return mask,
        _ if field.has_no_room => (Some(ABOUT_NO_ROOM), REPORT),
        // In a file's column `inHeader` encrypts in place, so one rule serves the topic too.
        _ if field.needs_header && (placement.is_for_topic || !field.is_retypable) => (
            Some(ABOUT_HEADERS),
            &["action: encrypt", "encrypt: {inHeader: true}"][..],
        ),
        _ => (field.needs_header.then_some(ABOUT_COLUMNS), ENCRYPT),
    };
    Action { note, settings }
}
