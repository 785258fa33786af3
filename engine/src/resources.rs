//! What the engine asks of its caller.

use topicveil_rules::Framing;

use crate::condition::ConditionContext;
use crate::crypto::{GenerationId, PseudonymKey, ReaderKey, WriterKey};
use crate::crypto::{SecretRef, SubjectDigest, SubjectSecret, SubjectWriter};
use crate::formats::Schema;
use crate::need::Lookup;
use crate::schema::SchemaId;
use crate::wasm::Module;

pub trait Resources {
    fn framing(&self) -> Framing;
    fn schema(&self, id: &SchemaId) -> Lookup<&Schema>;
    /// For a record's key. Where a registry has contexts, one ID can mean another schema there.
    fn key_schema(&self, id: &SchemaId) -> Lookup<&Schema> {
        self.schema(id)
    }
    /// Any answer but `Found` is an outage: nothing is written without its key.
    fn writer_key(&self, name: &str) -> Lookup<&WriterKey>;
    fn generation(&self, id: &GenerationId) -> Lookup<Access<'_>>;
    /// Whether this reader holds some grant on this topic.
    fn decrypts(&self) -> bool;
    /// Whether envelopes that this reader may not open are emptied.
    fn masks_ungranted(&self) -> bool;
    fn circumstances(&self) -> &ConditionContext;
    /// Any answer but `Found` is an outage.
    fn module(&self, sha256: &str) -> Lookup<&Module>;
    /// Whether compaction could replace a good record by a quarantined one, which then blocks.
    fn is_compacted(&self) -> bool {
        false
    }
    /// `Found(None)` has the person's values emptied, as they date from before an erasure. Any other
    /// answer but a key is an outage.
    fn subject_writer(
        &self,
        _key: &str,
        _subject: &SubjectDigest,
    ) -> Lookup<Option<SubjectWriter>> {
        Lookup::Unavailable
    }
    /// For a person whose values are emptied: a secret that readers know to be erased.
    fn erasure_marker(&self, _key: &str, _subject: &SubjectDigest) -> Option<SecretRef> {
        None
    }
    /// Asked only if the generation's key is granted. `Unknown` means that it never existed.
    fn subject_secret(&self, _secret: &SecretRef) -> Lookup<SubjectAccess> {
        Lookup::Unavailable
    }
    /// Unless it `writes`, a key that only recognises pseudonyms will do.
    fn pseudonym_key(&self, _name: &str, _writes: bool) -> Lookup<&PseudonymKey> {
        Lookup::Unavailable
    }
}

pub enum SubjectAccess {
    /// This reader may not have this person's values.
    Known,
    Erased,
    Granted {
        secret: SubjectSecret,
        any_field: bool,
    },
}

#[derive(Clone, Copy)]
pub enum Access<'a> {
    /// The generation exists, and this workload may not read it.
    Known,
    /// Nobody can read it any more.
    Destroyed,
    /// Only through [`Resources::subject_secret`].
    BySubject,
    Granted {
        key: &'a ReaderKey,
        any_field: bool,
    },
}
