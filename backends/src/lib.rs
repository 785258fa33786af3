//! Clients of outside systems: schema registries, KMSs, the keyring file, stores of people's secrets and Kafka.
//!
//! The operator serves these to pods. [`Direct`] serves them in process, with no operator.
//! Without the default features `aws` and `kafka`, what needs them is an error that says so.

mod direct;
#[cfg(feature = "kafka")]
mod kafka;
mod keys;
mod registry;
mod subjects;
#[cfg(feature = "kafka")]
mod topics;

pub use direct::{
    Direct, DirectOptions, HeldGeneration, HeldKeys, KeySet, KeySetReader, LoadError, Selection,
    check_files, check_rules, load_checked, load_manifests, load_rules, warnings_of,
};
#[cfg(feature = "kafka")]
pub use kafka::{KafkaContext, KafkaPublisher, kafka_config};
pub use keys::{
    Destruction, GenerationStore, Imported, KeyFile, KeyOperationError, KeyOperations, KeyWrapper,
    Keyring, Material, Rewrapped, StoreError, StoredGeneration, Wrapping, later_than, local_user,
};
pub use registry::Registry;
pub use subjects::{
    HolderName, Index, KeyGenerations, KeyringKey, LocalSubjects, PostgresLogs, PostgresStore,
    SqliteStore, StoredHolder, StoredSecret, SubjectKeys, SubjectLog, SubjectStore,
};
#[cfg(feature = "kafka")]
pub use topics::{TopicChecker, TopicPresence};

/// Every value behind our locks is valid between statements, so a poisoned lock is still usable.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
