//! The internal topics of a Kafka Streams application. Streams wraps what it stores in ways that
//! change between versions, so nothing is parsed: each part is encrypted whole, and comes back as it was.

use topicveil_rules::{Action, Part};

use super::Outcome;
use crate::crypto::{Envelope, Form, WriterKey, has_binary_prefix};
use crate::need::{Lookup, Need};
use crate::prefixes;
use crate::record::Header;
use crate::resources::{Access, Resources};
use crate::unread::UnreadReason;
use crate::visitors::decrypt::{ALTERED, DESTROYED, UNKNOWN};
use crate::visitors::{FindingRef, RecordState, View, writer_key};

pub(super) struct StreamsState {
    /// What findings give as their rule.
    name: String,
    keys: Vec<String>,
}

impl StreamsState {
    pub fn new(application: &str, keys: &[String]) -> Self {
        Self {
            name: format!("streamsApplications[{application}]"),
            keys: keys.into(),
        }
    }

    pub fn write(
        &self,
        record: View,
        resources: &dyn Resources,
        outcome: &mut Outcome,
    ) -> Result<(), Need> {
        let Outcome { work, done, .. } = outcome;
        if record.has_schema() {
            work.refuse_replacement(&self.name);
            return Ok(());
        }
        let first = writer_key(resources, self.keys.first().map_or("", String::as_str))?;
        if let Some(key) = record.key {
            match self.deterministic_key(resources)? {
                Some(sealer) => {
                    work.seal_whole(sealer, key, Form::Binary, done.key.start())?;
                    self.report(work, Part::Key, Action::Encrypt);
                }
                // It would be read back as one that we encrypted, and would not open.
                None if has_binary_prefix(key) => {
                    self.report(work, Part::Key, Action::Block);
                    return Ok(());
                }
                None => work.unread_elsewhere.add(UnreadReason::StreamsKey),
            }
        }
        if let Some(value) = record.value {
            work.seal_whole(first, value, Form::Binary, done.value.start())?;
            self.report(work, Part::Payload, Action::Encrypt);
        }
        // A repartition topic has the headers of the record that was read, after decryption.
        if record.headers.iter().next().is_some() {
            done.headers.start();
        }
        let mut envelope = work.scratch.take_buffer();
        for header in record.headers.iter() {
            envelope.clear();
            if let Some(value) = header.value {
                work.seal_whole(first, value, Form::Binary, &mut envelope)?;
            }
            done.headers.push(Header {
                value: header.value.map(|_| envelope.as_slice()),
                ..header
            });
        }
        work.scratch.keep_buffer(envelope);
        Ok(())
    }

    fn deterministic_key<'a>(
        &'a self,
        resources: &'a dyn Resources,
    ) -> Result<Option<(&'a WriterKey, &'a str)>, Need> {
        for name in &self.keys {
            let key = writer_key(resources, name)?;
            if key.0.is_deterministic() {
                return Ok(Some(key));
            }
        }
        Ok(None)
    }

    /// Opens one layer only: an envelope inside is part of the state.
    pub fn read(
        &self,
        record: View,
        resources: &dyn Resources,
        outcome: &mut Outcome,
    ) -> Result<(), Need> {
        let is_sealed = |bytes: &&[u8]| has_binary_prefix(bytes);
        if let Some(value) = record.value.filter(|it| !is_sealed(it)) {
            // It was stored before the application was named, perhaps under rules.
            outcome.decrypt(record, resources, false)?;
            if Envelope::parse(value).is_none() {
                self.report(&mut outcome.work, Part::Payload, Action::Report);
            } else if outcome.value().is_none() {
                return Err(
                    self.unopened("the workload has no grant for its key, or it has been altered")
                );
            }
            return Ok(());
        }
        let Outcome { work, done, .. } = outcome;
        for (bytes, slot) in [(record.key, &mut done.key), (record.value, &mut done.value)] {
            if let Some(envelope) = bytes.filter(is_sealed) {
                self.open(envelope, resources, work, slot.start())?;
            }
        }
        if record
            .headers
            .iter()
            .filter_map(|it| it.value)
            .any(has_binary_prefix)
        {
            done.headers.start();
            let mut plaintext = work.scratch.take_buffer();
            for header in record.headers.iter() {
                let value = match header.value.filter(is_sealed) {
                    Some(envelope) => {
                        self.open(envelope, resources, work, &mut plaintext)?;
                        Some(plaintext.as_slice())
                    }
                    None => header.value,
                };
                done.headers.push(Header { value, ..header });
            }
            work.scratch.keep_buffer(plaintext);
        }
        Ok(())
    }

    /// Replaces what `out` holds.
    fn open(
        &self,
        bytes: &[u8],
        resources: &dyn Resources,
        work: &mut RecordState,
        out: &mut Vec<u8>,
    ) -> Result<(), Need> {
        let envelope = Envelope::parse(bytes).ok_or_else(|| self.unopened(ALTERED))?;
        let key = match resources.generation(&envelope.generation) {
            Lookup::Found(Access::Granted { key, .. }) => key,
            Lookup::Found(Access::Known | Access::BySubject) => {
                return Err(self.unopened("the workload has no grant for its key"));
            }
            Lookup::Found(Access::Destroyed) => return Err(self.unopened(DESTROYED)),
            Lookup::Unknown => return Err(self.unopened(UNKNOWN)),
            Lookup::Missing | Lookup::Unavailable => {
                return Err(Need::Generation(envelope.generation));
            }
        };
        let plaintext = key
            .open(&envelope, None, out)
            .ok_or_else(|| self.unopened(ALTERED))?;
        out.truncate(plaintext.end);
        out.drain(..plaintext.start);
        work.decrypted += 1;
        Ok(())
    }

    fn unopened(&self, reason: &str) -> Need {
        Need::StreamsState(format!(
            "state under {} will not open, as {reason}: restore the key and its grant, or reset the application",
            self.name
        ))
    }

    fn report(&self, work: &mut RecordState, part: Part, action: Action) {
        let message = match action {
            Action::Report => prefixes::PLAIN_STREAMS_STATE,
            Action::Block => {
                "A record key of Streams state is an envelope, which could not be restored: add a deterministic EncryptionKey to the grant"
            }
            _ => prefixes::STREAMS_STATE,
        };
        work.findings.add(&FindingRef::of_record(
            &self.name,
            part,
            action,
            [message, ""],
        ));
    }
}
