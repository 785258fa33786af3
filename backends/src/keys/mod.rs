//! Generations at rest: their stored form, the KMS that wraps them, the key file, and the operations
//! of `topicveil keys`.

mod aws_kms;
mod keyring;
mod kms;
mod operations;
mod passphrase;
mod store;
mod stored;
mod vault;

pub use keyring::{KeyFile, Keyring};
pub use kms::KeyWrapper;
pub use operations::{Destruction, Imported, KeyOperationError, KeyOperations};
pub use store::{GenerationStore, StoreError, local_user};
pub use stored::{Material, StoredGeneration};
