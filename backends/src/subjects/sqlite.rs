//! People's secrets in an SQLite file, which the processes of one machine share. This is a stored format.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use async_trait::async_trait;
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, Row, ToSql, Transaction};
use rusqlite::{TransactionBehavior, params};
use topicveil_api::{ControlError, ErasedSecret, LogPosition};
use topicveil_engine::{GenerationId, SecretId};

use super::secrets::failed;
use super::store::{Index, Result, StoredHolder, StoredSecret, SubjectStore};
use super::store::{marker_of_row, number, released, too_new};

/// Only ever add to these. `user_version` is how many have been applied.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE logs (key TEXT PRIMARY KEY, epoch INTEGER NOT NULL, erasures INTEGER NOT NULL);
    CREATE TABLE secrets (key TEXT NOT NULL, id INTEGER NOT NULL, subject BLOB NOT NULL,
        generation INTEGER NOT NULL, wrapped BLOB NOT NULL, UNIQUE (key, id), UNIQUE (key, subject));
    CREATE INDEX secrets_by_generation ON secrets (key, generation);
    CREATE TABLE erasures (key TEXT NOT NULL, position INTEGER NOT NULL, id INTEGER NOT NULL,
        subject BLOB NOT NULL, at INTEGER NOT NULL, existed INTEGER NOT NULL,
        PRIMARY KEY (key, position), UNIQUE (key, id));
    CREATE INDEX erasures_by_subject ON erasures (key, subject);
    CREATE TABLE released (key TEXT NOT NULL, generation INTEGER NOT NULL, PRIMARY KEY (key, generation));
    CREATE TABLE holders (key TEXT NOT NULL, id TEXT NOT NULL, name TEXT NOT NULL,
        epoch INTEGER NOT NULL, erasures INTEGER NOT NULL, at INTEGER NOT NULL, PRIMARY KEY (key, id));
"];
/// An erased secret is overwritten. With no write-ahead log it is in no other file, one file is a
/// whole backup, and a reader needs no right to write. Small pages suit writes at random places.
const SETTINGS: &str = "PRAGMA page_size = 1024; PRAGMA secure_delete = ON; PRAGMA synchronous = EXTRA; PRAGMA cache_size = -8192";
const IN_MEMORY: &str = "file:/topicveil-";
const BUSY_TIMEOUT: Duration = Duration::from_secs(6);
const SECRETS: &str = "SELECT id, subject, generation, wrapped FROM secrets WHERE key = ?1";
const MARKERS: &str = "SELECT id, subject, at, existed FROM erasures WHERE key = ?1";

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error("{0}")]
    Other(String),
}

type Outcome<T> = std::result::Result<T, Failure>;

pub struct SqliteStore {
    path: PathBuf,
    /// A database in memory lasts as long as some connection to it.
    _in_memory: Option<Mutex<Connection>>,
}

impl SqliteStore {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            _in_memory: None,
        }
    }

    /// One that ends with the process.
    pub fn in_memory() -> Result<Self> {
        let name = SecretId::random().map_err(failed)?;
        let mut store = Self::new(format!("{IN_MEMORY}{name}?vfs=memdb").into());
        let connection = Connection::open(&store.path).map_err(|it| store.failure(it))?;
        store._in_memory = Some(connection.into());
        Ok(store)
    }

    /// Opens the file each time, since a restore replaces it.
    async fn run<T: Send + 'static>(
        &self,
        key: &str,
        behavior: TransactionBehavior,
        work: impl FnOnce(&Transaction, &str) -> Outcome<T> + Send + 'static,
    ) -> Result<T> {
        let (path, key) = (self.path.clone(), key.to_owned());
        let done = tokio::task::spawn_blocking(move || {
            let mut connection = open(&path)?;
            let transaction = connection.transaction_with_behavior(behavior)?;
            let result = work(&transaction, &key)?;
            transaction.commit()?;
            Ok(result)
        });
        let cut_short = |_| Err(Failure::Other("the query was cut short".into()));
        (done.await.unwrap_or_else(cut_short)).map_err(|cause| self.failure(cause))
    }

    async fn read<T: Send + 'static>(
        &self,
        key: &str,
        work: impl FnOnce(&Transaction, &str) -> Outcome<T> + Send + 'static,
    ) -> Result<T> {
        self.run(key, TransactionBehavior::Deferred, work).await
    }

    async fn write<T: Send + 'static>(
        &self,
        key: &str,
        work: impl FnOnce(&Transaction, &str) -> Outcome<T> + Send + 'static,
    ) -> Result<T> {
        self.run(key, TransactionBehavior::Immediate, work).await
    }

    /// The rows that `query` gives for each of `values`.
    async fn each<V: ToSql + Send + 'static, T: Send + 'static>(
        &self,
        key: &str,
        query: String,
        values: Vec<V>,
        of_row: fn(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        self.read(key, move |database, key| {
            let (mut statement, mut found) = (database.prepare(&query)?, Vec::new());
            for value in values {
                for row in statement.query_map(params![key, value], of_row)? {
                    found.push(row?);
                }
            }
            Ok(found)
        })
        .await
    }

    /// A reader that may not write is not waited for, and hears of an erasure all the same.
    async fn write_if_allowed(
        &self,
        key: &str,
        work: impl FnOnce(&Transaction, &str) -> rusqlite::Result<()> + Send + 'static,
    ) -> Result<()> {
        let is_forbidden = |it| matches!(it, Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen));
        self.read(key, move |database, key| match work(database, key) {
            Err(error) if !is_forbidden(error.sqlite_error_code()) => Err(error.into()),
            _ => Ok(()),
        })
        .await
    }

    fn failure(&self, cause: impl std::fmt::Display) -> ControlError {
        ControlError::Unavailable(format!(
            "people's secrets in {}: {cause}",
            self.path.display()
        ))
    }
}

fn exists(path: &Path) -> bool {
    path.exists() || path.to_string_lossy().starts_with(IN_MEMORY)
}

fn open(path: &Path) -> Outcome<Connection> {
    if !exists(path) {
        let cure = "there is no such file: it belongs beside its keyring, and no export holds it";
        return Err(Failure::Other(cure.into()));
    }
    let flags = OpenFlags::default() - OpenFlags::SQLITE_OPEN_CREATE;
    let mut connection = Connection::open_with_flags(path, flags)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.execute_batch(SETTINGS)?;
    if !lacking_migrations(&connection)?.is_empty() {
        let database = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        for migration in lacking_migrations(&database)? {
            database.execute_batch(migration)?;
        }
        database.pragma_update(None, "user_version", MIGRATIONS.len() as i64)?;
        database.commit()?;
    }
    Ok(connection)
}

fn lacking_migrations(database: &Connection) -> Outcome<&'static [&'static str]> {
    let version: i64 = database.pragma_query_value(None, "user_version", |row| row.get(0))?;
    (MIGRATIONS.get(version as usize..)).ok_or_else(|| Failure::Other(too_new(version)))
}

fn secret(row: &Row) -> rusqlite::Result<StoredSecret> {
    let index: Vec<u8> = row.get(1)?;
    Ok(StoredSecret::of_row(
        row.get(0)?,
        &index,
        row.get(2)?,
        row.get(3)?,
    ))
}

fn marker(row: &Row) -> rusqlite::Result<ErasedSecret> {
    let index: Vec<u8> = row.get(1)?;
    Ok(marker_of_row(row.get(0)?, &index, row.get(2)?, row.get(3)?))
}

fn position(database: &Connection, key: &str) -> Outcome<LogPosition> {
    let of_row = |row: &Row| {
        let (epoch, erasures) = row.try_into()?;
        Ok(LogPosition { epoch, erasures })
    };
    let found = database.query_row(
        "SELECT epoch, erasures FROM logs WHERE key = ?",
        [key],
        of_row,
    );
    Ok(found.optional()?.unwrap_or_default())
}

fn set_position(database: &Connection, key: &str, position: LogPosition) -> Outcome<()> {
    let values = params![key, position.epoch, position.erasures];
    database.execute("INSERT OR REPLACE INTO logs VALUES (?, ?, ?)", values)?;
    Ok(())
}

/// Runs a statement for each secret, and counts the rows that change.
fn store(database: &Connection, key: &str, sql: &str, secrets: &[StoredSecret]) -> Outcome<usize> {
    let Some(generation) = secrets.first().map(|it| it.generation) else {
        return Ok(0);
    };
    let wrapping = number(generation.to_bytes());
    let query = "SELECT 1 FROM released WHERE key = ? AND generation = ?";
    if database.prepare(query)?.exists(params![key, wrapping])? {
        return Err(Failure::Other(released(generation).to_string()));
    }
    let mut statement = database.prepare(sql)?;
    let changed = secrets.iter().map(|it| {
        statement.execute(params![
            key,
            number(it.id.0),
            it.index,
            wrapping,
            it.wrapped
        ])
    });
    Ok(changed.sum::<rusqlite::Result<_>>()?)
}

fn numbers(ids: &[SecretId]) -> Vec<i64> {
    ids.iter().map(|it| number(it.0)).collect()
}

#[async_trait]
impl SubjectStore for SqliteStore {
    async fn create(&self) -> Result<()> {
        if exists(&self.path) {
            return Ok(());
        }
        let mut options = OpenOptions::new();
        match options
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&self.path)
        {
            Err(error) if !exists(&self.path) => Err(self.failure(error)),
            _ => Ok(()),
        }
    }

    async fn position(&self, key: &str) -> Result<LogPosition> {
        self.read(key, |database, key| position(database, key))
            .await
    }

    async fn secrets_by_index(&self, key: &str, indexes: &[Index]) -> Result<Vec<StoredSecret>> {
        let query = format!("{SECRETS} AND subject = ?2");
        self.each(key, query, indexes.to_vec(), secret).await
    }

    async fn secrets_by_id(&self, key: &str, ids: &[SecretId]) -> Result<Vec<StoredSecret>> {
        let query = format!("{SECRETS} AND id = ?2");
        self.each(key, query, numbers(ids), secret).await
    }

    async fn secrets_wrapped_by(
        &self,
        key: &str,
        generation: GenerationId,
        limit: usize,
    ) -> Result<Vec<StoredSecret>> {
        let query = format!("{SECRETS} AND generation = ?2 LIMIT {limit}");
        let generation = vec![number(generation.to_bytes())];
        self.each(key, query, generation, secret).await
    }

    async fn add(&self, key: &str, secrets: &[StoredSecret]) -> Result<usize> {
        let secrets = secrets.to_vec();
        let sql = "INSERT INTO secrets VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO NOTHING";
        (self.write(key, move |database, key| {
            store(database, key, sql, &secrets)
        }))
        .await
    }

    async fn rewrap(&self, key: &str, secrets: &[StoredSecret]) -> Result<()> {
        let secrets = secrets.to_vec();
        let sql = "UPDATE secrets SET generation = ?4, wrapped = ?5 WHERE key = ?1 AND id = ?2 AND subject = ?3";
        let work = move |database: &Transaction, key: &str| store(database, key, sql, &secrets);
        self.write(key, work).await.map(drop)
    }

    async fn release(&self, key: &str, generation: GenerationId) -> Result<bool> {
        self.write(key, move |database, key| {
            let values = params![key, number(generation.to_bytes())];
            let query = format!("{SECRETS} AND generation = ?2");
            let is_free = !database.prepare(&query)?.exists(values)?;
            if is_free {
                database.execute("INSERT OR IGNORE INTO released VALUES (?, ?)", values)?;
            }
            Ok(is_free)
        })
        .await
    }

    async fn erase(&self, key: &str, markers: &[ErasedSecret]) -> Result<LogPosition> {
        let markers = markers.to_vec();
        self.write(key, move |database, key| {
            let mut position = position(database, key)?;
            let mut delete = database.prepare("DELETE FROM secrets WHERE key = ? AND id = ?")?;
            let mut log =
                database.prepare("INSERT OR IGNORE INTO erasures VALUES (?, ?, ?, ?, ?, ?)")?;
            for it in &markers {
                let (id, at, next) = (
                    number(it.id.0),
                    it.at.as_millisecond(),
                    position.erasures + 1,
                );
                delete.execute(params![key, id])?;
                let added = log.execute(params![key, next, id, it.index, at, it.existed])?;
                position.erasures += added as i64;
            }
            set_position(database, key, position)?;
            Ok(position)
        })
        .await
    }

    async fn markers_by_index(&self, key: &str, indexes: &[Index]) -> Result<Vec<ErasedSecret>> {
        let query = format!("{MARKERS} AND subject = ?2");
        self.each(key, query, indexes.to_vec(), marker).await
    }

    async fn markers_by_id(&self, key: &str, ids: &[SecretId]) -> Result<Vec<ErasedSecret>> {
        let query = format!("{MARKERS} AND id = ?2");
        self.each(key, query, numbers(ids), marker).await
    }

    async fn erased_between(&self, key: &str, after: i64, last: i64) -> Result<Vec<SecretId>> {
        let query = format!("{MARKERS} AND position > ?2 AND position <= {last}");
        (self.each(key, query, vec![after], |row| Ok(marker(row)?.id))).await
    }

    async fn set_epoch(&self, key: &str, epoch: i64) -> Result<()> {
        self.write(key, move |database, key| {
            let erasures = position(database, key)?.erasures;
            set_position(database, key, LogPosition { epoch, erasures })
        })
        .await
    }

    async fn note_holder(&self, key: &str, holder: &StoredHolder) -> Result<()> {
        let StoredHolder { id, name, seen, at } = holder.clone();
        self.write_if_allowed(key, move |database, key| {
            let values = params![
                key,
                id,
                name,
                seen.epoch,
                seen.erasures,
                at.as_millisecond()
            ];
            let sql = "INSERT OR REPLACE INTO holders VALUES (?, ?, ?, ?, ?, ?)";
            database.execute(sql, values).map(drop)
        })
        .await
    }

    async fn remove_holders(&self, key: &str, ids: &[String]) -> Result<()> {
        let ids = ids.to_vec();
        self.write_if_allowed(key, move |database, key| {
            let sql = "DELETE FROM holders WHERE key = ? AND id = ?";
            (ids.iter()).try_for_each(|id| database.execute(sql, params![key, id]).map(drop))
        })
        .await
    }

    async fn holders(&self, key: &str) -> Result<Vec<StoredHolder>> {
        self.read(key, |database, key| {
            let query = "SELECT id, name, epoch, erasures, at FROM holders WHERE key = ?";
            let mut statement = database.prepare(query)?;
            let rows = statement.query_map([key], |row| {
                let (id, name, epoch, erasures, at) = row.try_into()?;
                Ok(StoredHolder::of_row(id, name, [epoch, erasures, at]))
            })?;
            Ok(rows.collect::<rusqlite::Result<_>>()?)
        })
        .await
    }
}
