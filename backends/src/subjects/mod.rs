//! One secret for each person: the stores that keep them, and what is done with them.

mod erasure;
mod local;
mod postgres;
mod rewrap;
mod secrets;
mod sqlite;
mod store;
mod stores;

pub use erasure::{HolderName, SubjectLog};
pub use local::{KeyringKey, LocalSubjects};
pub use postgres::PostgresStore;
pub use secrets::{KeyGenerations, SubjectKeys};
pub use sqlite::SqliteStore;
pub use store::{Index, StoredHolder, StoredSecret, SubjectStore};
pub use stores::PostgresLogs;
