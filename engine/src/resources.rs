//! What the engine asks of its caller.

use topicveil_rules::Framing;

use crate::condition::ConditionContext;
use crate::crypto::{GenerationId, ReaderKey, WriterKey};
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
}

#[derive(Clone, Copy)]
pub enum Access<'a> {
    /// The generation exists, and this workload may not read it.
    Known,
    /// Nobody can read it any more.
    Destroyed,
    Granted {
        key: &'a ReaderKey,
        any_field: bool,
    },
}
