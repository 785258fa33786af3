//! Generations at rest: their stored form, the KMS that wraps them, the key file, and the operations
//! of `topicveil keys`.

#[cfg(feature = "aws")]
mod aws_kms;
mod clients;
mod grpc;
mod keyring;
mod kms;
mod operations;
mod passphrase;
mod plugin;
mod store;
mod stored;
mod vault;
mod wrapper;

pub use keyring::{KeyFile, Keyring};
pub use operations::{Destruction, Imported, KeyOperationError, KeyOperations, Rewrapped};
pub use store::{GenerationStore, StoreError, local_user};
pub use stored::{Material, StoredGeneration, later_than};
pub use wrapper::{KeyWrapper, Wrapping};
