//! Refuses options that cannot work together, since an ignored option is a silent leak.

use topicveil_rules::{Action, Direction, KeySubject, Mask, MatchType, Part, PiiRuleSpec, Rule};

use super::RuleError;

const MAX_RULES: usize = 2000;
const MAX_PROCESSORS: usize = 8;
const MAX_TEXT_BYTES: usize = 4096;
const BAD_KEY_NAME: &str =
    "this can name no EncryptionKey: use lower-case letters, digits, `-` and `.`";

pub(super) fn check_set(spec: &PiiRuleSpec) -> Result<(), RuleError> {
    spec.check_topics()
        .map_err(|error| RuleError::new(error.path, error.problem))?;
    refuse(
        spec.rules.is_empty() && spec.processors.is_empty(),
        "rules",
        "there is no rule: add one, or delete the resource",
    )?;
    let key = spec.quarantine_key.as_deref();
    refuse(
        spec.quarantines() && key.is_none(),
        "quarantineKey",
        "`quarantine` needs it: name an EncryptionKey that only those who review such records are granted",
    )?;
    refuse(
        !spec.quarantines() && key.is_some(),
        "quarantineKey",
        &only_with("quarantine"),
    )?;
    refuse(
        !key.is_none_or(is_resource_name),
        "quarantineKey",
        BAD_KEY_NAME,
    )?;
    refuse(
        spec.processors.len() > MAX_PROCESSORS,
        "processors",
        &format!("there are more than {MAX_PROCESSORS}: join some into one module"),
    )?;
    for (index, processor) in spec.processors.iter().enumerate() {
        let path = |field| format!("processors[{index}].{field}");
        let digest = &processor.sha256;
        let is_digest = digest.len() == 64
            && digest
                .bytes()
                .all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'));
        refuse(
            !is_resource_name(&processor.name),
            &path("name"),
            "use lower-case letters, digits, `-` and `.`",
        )?;
        refuse(
            !is_digest,
            &path("sha256"),
            "give the 64 characters that `sha256sum` prints for the module",
        )?;
        let is_lost = processor.config_map.is_none() && processor.file.is_none();
        refuse(
            is_lost,
            &path("configMap"),
            "say where the module is, with `configMap` or `file`",
        )?;
    }
    let too_many = format!("there are more than {MAX_RULES} rules: split them between resources");
    refuse(spec.rules.len() > MAX_RULES, "rules", &too_many)
}

pub(super) fn check_rule(rule: &Rule) -> Result<(), RuleError> {
    check_selectors(rule)?;
    refuse(
        rule.action == Action::Quarantine && rule.direction == Direction::Fetch,
        "action",
        "`quarantine` acts on what is written: use `block` to withhold a record from readers",
    )?;
    let is_pattern = rule.match_type == MatchType::PatternMatch;
    refuse(
        is_pattern && rule.regex.is_none(),
        "regex",
        "`type: pattern-match` needs a `regex`",
    )?;
    refuse(
        !is_pattern && rule.regex.is_some(),
        "regex",
        &only_with("type: pattern-match"),
    )?;
    let stray_detectors = rule.match_type != MatchType::Detect && !rule.detectors.is_empty();
    refuse(stray_detectors, "detectors", &only_with("type: detect"))?;
    if let Some(mask) = &rule.mask {
        refuse(
            rule.action != Action::Mask,
            "mask",
            &only_with("action: mask"),
        )?;
        check_mask(rule, mask)?;
    }
    if let Some(encrypt) = &rule.encrypt {
        refuse(
            rule.action != Action::Encrypt,
            "encrypt",
            &only_with("action: encrypt"),
        )?;
        refuse(
            !is_resource_name(rule.key_name()),
            "encrypt.key",
            BAD_KEY_NAME,
        )?;
        refuse(
            encrypt.in_header && rule.part != Part::Value,
            "encrypt.inHeader",
            &format!(
                "it works only for fields of the value, not `in: {}`: remove it",
                rule.part
            ),
        )?;
        refuse(
            encrypt.stand_in.is_some() && !encrypt.in_header,
            "encrypt.standIn",
            &only_with("inHeader: true"),
        )?;
    }
    check_subject(rule)?;
    check_pseudonym(rule)
}

fn check_subject(rule: &Rule) -> Result<(), RuleError> {
    let Some(subject) = rule.subject() else {
        return Ok(());
    };
    let is_name = |name: &str| {
        !name.is_empty() && name.trim() == name && !name.contains('*') && !name.starts_with('$')
    };
    refuse(
        KeySubject::of(subject).is_none()
            && (subject.len() > MAX_TEXT_BYTES || !subject.split('.').all(is_name)),
        "encrypt.subject",
        "give the dotted path of one field, with no wildcard, such as `customer.id`; or `$key`, `$key:int`, `$key:long` or `$key:uuid`",
    )?;
    refuse(
        rule.part == Part::Key,
        "encrypt.subject",
        "equal record keys must stay equal, which a person's key does not give: use `pseudonymize`, or a deterministic key",
    )
}

fn check_pseudonym(rule: &Rule) -> Result<(), RuleError> {
    let pseudonymizes = rule.action == Action::Pseudonymize;
    refuse(
        pseudonymizes && rule.pseudonym.is_none(),
        "pseudonym",
        "`action: pseudonymize` needs it, as in `pseudonym: {key: analytics}`",
    )?;
    refuse(
        !pseudonymizes && rule.pseudonym.is_some(),
        "pseudonym",
        &only_with("action: pseudonymize"),
    )?;
    let Some(pseudonym) = rule.written_pseudonym() else {
        return Ok(());
    };
    let path = |field| match pseudonymizes {
        true => format!("pseudonym.{field}"),
        false => format!("encrypt.standIn.{field}"),
    };
    refuse(
        !is_resource_name(&pseudonym.key),
        &path("key"),
        BAD_KEY_NAME,
    )?;
    refuse(
        rule.part == Part::Payload,
        "in",
        "a pseudonym of a whole value would leave nothing to read: name a `field`, or use `encrypt`",
    )?;
    refuse(
        rule.part == Part::Key && !pseudonym.format.is_unique(),
        &path("format"),
        "two record keys could get the same pseudonym, and compaction would then lose one: use `token`, `email` or `uuid`",
    )
}

fn check_selectors(rule: &Rule) -> Result<(), RuleError> {
    let (record, field) = (("record", &rule.record), ("field", &rule.field));
    let (pointer, tag) = (("pointer", &rule.pointer), ("tag", &rule.tag));
    for (name, text) in [record, field, pointer, tag] {
        let Some(text) = text else { continue };
        let too_long = format!("it is longer than {MAX_TEXT_BYTES} bytes");
        refuse(text.len() > MAX_TEXT_BYTES, name, &too_long)?;
        refuse(
            rule.part == Part::Payload,
            name,
            "`in: payload` is one opaque value with no fields: remove this, or use `in: value`",
        )?;
        if name != "pointer" {
            refuse(
                text.is_empty(),
                name,
                "it is empty: give a name, or leave it out",
            )?;
            refuse(
                text.trim() != text,
                name,
                "it starts or ends with white space: remove that",
            )?;
        }
    }
    for (name, text) in [record, tag] {
        let Some(text) = text else { continue };
        refuse(
            text.contains('*'),
            name,
            "wildcards work only in `field`: give one exact name",
        )?;
        let in_headers = rule.part == Part::Headers;
        refuse(
            in_headers,
            name,
            "headers have no schema: name the header with `field`",
        )?;
    }
    refuse(
        rule.tag.is_some() && rule.field.is_some(),
        "tag",
        "`tag` and `field` each select fields: keep one, or write two rules",
    )?;
    refuse(
        rule.part == Part::Headers && rule.pointer.is_some() && rule.field.is_none(),
        "pointer",
        "name the header that holds the JSON with `field`",
    )
}

fn check_mask(rule: &Rule, mask: &Mask) -> Result<(), RuleError> {
    let refuse_date =
        |is_wrong: bool, problem| refuse(is_wrong && mask.date.is_some(), "mask.date", problem);
    refuse_date(
        mask.keep_last.or(mask.keep_first).is_some(),
        "`keepFirst` and `keepLast` also say what stays of a value: remove them, or this",
    )?;
    refuse_date(
        rule.match_type == MatchType::Detect,
        "`type: detect` masks parts of a text, and this takes a whole value: name the date's `field` and remove `type`, or remove this",
    )?;
    refuse_date(
        rule.part == Part::Payload,
        "`in: payload` is one opaque value, not a date: use `in: value` and name the date's `field`",
    )?;
    refuse(
        mask.keep_last.or(mask.keep_first).is_some() && mask.string.is_some(),
        "mask.string",
        "`keepFirst` and `keepLast` also say what a string becomes: remove them, or this",
    )?;
    let too_long = mask
        .string
        .as_ref()
        .is_some_and(|text| text.len() > MAX_TEXT_BYTES);
    refuse(
        too_long,
        "mask.string",
        &format!("it is longer than {MAX_TEXT_BYTES} bytes"),
    )?;
    let is_infinite = mask.double.is_some_and(|number| !number.is_finite());
    refuse(
        is_infinite,
        "mask.double",
        "JSON cannot hold this: give a finite number",
    )
}

fn is_resource_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_label = |label: &str| {
        label.starts_with(is_plain)
            && label.ends_with(is_plain)
            && label.chars().all(|c| is_plain(c) || c == '-')
    };
    name.len() <= 253 && name.split('.').all(is_label)
}

fn only_with(setting: &str) -> String {
    format!("it has no effect without `{setting}`: add that, or remove this")
}

fn refuse(is_wrong: bool, path: &str, problem: &str) -> Result<(), RuleError> {
    if is_wrong {
        Err(RuleError::new(path, problem))
    } else {
        Ok(())
    }
}
