//! Stores a record that would be blocked, encrypted whole, and keeps it from ordinary readers.

use std::sync::Arc;

use topicveil_rules::{Action, Part};

use super::Outcome;
use crate::crypto::Envelope;
use crate::need::{Lookup, Need};
use crate::record::{Header, QUARANTINE_MARK};
use crate::resources::{Access, Resources};
use crate::rules::SetOptions;
use crate::visitors::{FindingRef, Findings, View, writer_key};
use crate::walk::Value;

const COMPACTED: &str = "It cannot be quarantined where compaction is on, or is not known to be off, \
    as it would replace the last good record of its key: use `mask` or `encrypt` on this topic";
const NO_VALUE: &str = "It cannot be quarantined, as it has no value to encrypt";

/// Follows the rules, if one of them has asked for it.
pub(super) fn apply(
    sets: &[Arc<SetOptions>],
    record: View,
    resources: &dyn Resources,
    outcome: &mut Outcome,
) -> Result<(), Need> {
    let Outcome {
        work, done, next, ..
    } = outcome;
    let asked = sets.iter().find_map(|set| {
        let is_own = |rule: &&str| rule.split('[').next() == Some(&set.name);
        let rule = work
            .findings
            .doing(Action::Quarantine)
            .map(|it| it.rule.as_str())
            .find(is_own)?;
        Some((rule.to_owned(), set.quarantine_key.as_deref()?))
    });
    let (Some((rule, key)), None) = (asked, work.findings.blocking()) else {
        return Ok(());
    };
    let input = done.over(record);
    next.unset();
    match input.value {
        None => block(&mut work.findings, &rule, NO_VALUE),
        Some(_) if resources.is_compacted() => block(&mut work.findings, &rule, COMPACTED),
        Some(value) => {
            work.refuse_keys_in_headers(&rule);
            let form = Value::opaque(value).form();
            work.seal_whole(writer_key(resources, key)?, value, form, next.value.start())?;
            next.headers.start();
            let mark = Header {
                name: QUARANTINE_MARK,
                value: Some(rule.as_bytes()),
            };
            let others = input
                .headers
                .iter()
                .filter(|header| header.name != QUARANTINE_MARK);
            others
                .chain([mark])
                .for_each(|header| next.headers.push(header));
            work.unread_in_value = Default::default();
            outcome.is_quarantined = true;
        }
    }
    outcome.advance();
    Ok(())
}

/// Blocks a quarantined record, and says so, unless this reader can open it.
pub(super) fn withholds(
    record: View,
    resources: &dyn Resources,
    outcome: &mut Outcome,
) -> Result<bool, Need> {
    let input = outcome.done.over(record);
    let is_marked = input
        .headers
        .iter()
        .any(|header| header.name == QUARANTINE_MARK);
    let Some(envelope) = input.value.filter(|_| is_marked).and_then(Envelope::parse) else {
        return Ok(false);
    };
    match resources.generation(&envelope.generation) {
        Lookup::Found(Access::Granted { .. }) => return Ok(false),
        Lookup::Missing | Lookup::Unavailable if resources.decrypts() => {
            return Err(Need::Generation(envelope.generation));
        }
        _ => {}
    }
    block(
        &mut outcome.work.findings,
        "",
        "Record is quarantined, and the reader has no grant for its key",
    );
    outcome.advance();
    Ok(true)
}

fn block(findings: &mut Findings, rule: &str, message: &str) {
    findings.add(&FindingRef::of_record(
        rule,
        Part::Payload,
        Action::Block,
        [message, ""],
    ));
}
