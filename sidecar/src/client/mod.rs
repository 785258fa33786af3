//! The proxy's TLS, logins and record batches, for a tool that speaks Kafka's protocol itself.

mod batch;
mod connection;

pub use crate::wire::batch::BatchError;
pub use crate::wire::compression::Codec;
pub use batch::{MAX_BATCH_SIZE, StoredBatch, StoredRecord, batches, encode_batch};
pub use connection::{BrokerConnection, ConnectionError, Dialer};
