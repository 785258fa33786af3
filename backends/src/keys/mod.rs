//! Generations at rest: the form they are stored in, the KMS that wraps them, and the key file.

mod aws_kms;
mod keyring;
mod kms;
mod passphrase;
mod stored;
mod vault;

pub use keyring::{KeyFile, Keyring};
pub use kms::Keysmith;
pub use stored::{Material, StoredGeneration};
