//! People's secrets in PostgreSQL. Its tables are a stored format.

mod login;

use std::error::Error as _;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use deadpool_postgres::{Object, Pool, PoolError};
use tokio::time::{Instant, timeout_at};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row};
use topicveil_api::{ControlError, ErasedSecret, LogPosition, SecretData};
use topicveil_engine::{GenerationId, SecretId};

use super::store::{Index, Result, StoredHolder, StoredSecret, SubjectStore};
use super::store::{marker_of_row, number, released, too_new};

/// Only ever add to these. `topicveil_schema` has a row for each that has been applied.
const MIGRATIONS: &[&str] = &[r#"
    CREATE TABLE topicveil_logs (key text PRIMARY KEY, epoch bigint NOT NULL, erasures bigint NOT NULL);
    CREATE TABLE topicveil_secrets (key text COLLATE "C" NOT NULL, id bigint NOT NULL, subject bytea NOT NULL,
        generation bigint NOT NULL, wrapped bytea NOT NULL, PRIMARY KEY (id, key), UNIQUE (subject, key));
    CREATE INDEX topicveil_secrets_by_generation ON topicveil_secrets (generation);
    CREATE TABLE topicveil_erasures (key text COLLATE "C" NOT NULL, position bigint NOT NULL, id bigint NOT NULL,
        subject bytea NOT NULL, at bigint NOT NULL, existed boolean NOT NULL,
        PRIMARY KEY (position, key), UNIQUE (id, key));
    CREATE INDEX topicveil_erasures_by_subject ON topicveil_erasures (subject);
    CREATE TABLE topicveil_released (key text NOT NULL, generation bigint NOT NULL, PRIMARY KEY (key, generation));
    CREATE TABLE topicveil_holders (key text NOT NULL, id text NOT NULL, name text NOT NULL,
        epoch bigint NOT NULL, erasures bigint NOT NULL, at bigint NOT NULL, PRIMARY KEY (key, id));
"#];
/// Shorter than a sidecar's own timeout, so that it is told the cause.
const TIMEOUT: Duration = Duration::from_secs(6);
/// Whatever the server's defaults, a commit is on disk, and the locks of a client that vanishes end.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL idle_in_transaction_session_timeout = '5s';
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'";
/// The first half of each advisory lock, which is `tvpv` in ASCII.
const LOCKS: i32 = 0x7476_7076;
const SECRETS: &str =
    "SELECT id, subject, generation, wrapped FROM topicveil_secrets WHERE key = $1";
const MARKERS: &str = "SELECT id, subject, at, existed FROM topicveil_erasures WHERE key = $1";

type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);
type Outcome<T> = std::result::Result<T, Failure>;

/// Never the server's detail, which quotes rows.
struct Failure(String);

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        Self(match (error.as_db_error(), error.source()) {
            (Some(error), _) if *error.code() == SqlState::UNDEFINED_TABLE => {
                "the database lacks Topicveil's tables: restore it, or correct the credentials"
                    .into()
            }
            (Some(error), _) => error.message().into(),
            (None, Some(cause)) => format!("{error}: {cause}"),
            (None, None) => error.to_string(),
        })
    }
}

pub struct PostgresStore {
    pool: Pool,
    is_migrated: AtomicBool,
}

/// A connection that is closed unless its work ends well: it may be hung, or in a transaction.
struct Session {
    connection: Option<Object>,
    deadline: Instant,
}

impl Drop for Session {
    fn drop(&mut self) {
        drop(self.connection.take().map(Object::take));
    }
}

impl Session {
    async fn call<'a, T, F>(&'a self, call: impl FnOnce(&'a Client) -> F) -> Outcome<T>
    where
        F: Future<Output = std::result::Result<T, tokio_postgres::Error>>,
    {
        let connection = self.connection.as_ref().ok_or_else(late)?;
        let answer = timeout_at(self.deadline, call(connection)).await;
        Ok(answer.map_err(|_| late())??)
    }

    /// With no prepared statement, so that a pooler may stand between.
    async fn query(&self, sql: &str, parameters: &[Parameter<'_>]) -> Outcome<Vec<Row>> {
        self.call(|it| it.query_typed(sql, parameters)).await
    }

    async fn execute(&self, statements: &str) -> Outcome<()> {
        self.call(|it| it.batch_execute(statements)).await
    }

    /// Until the transaction ends. Secrets are stored under a shared one, and a generation is
    /// released under an exclusive one.
    async fn lock(&self, key: &str, is_shared: bool) -> Outcome<()> {
        let mode = if is_shared { "_shared" } else { "" };
        let sql = format!("SELECT pg_advisory_xact_lock{mode}({LOCKS}, hashtext($1))");
        self.query(&sql, &[text(&key)]).await.map(drop)
    }

    async fn migrate(&self, creates: bool) -> Outcome<()> {
        self.execute(BEGIN).await?;
        self.lock("", false).await?;
        if creates {
            let sql = "CREATE TABLE IF NOT EXISTS topicveil_schema (version bigint PRIMARY KEY)";
            self.execute(sql).await?;
        }
        let sql = "SELECT coalesce(max(version), 0) FROM topicveil_schema";
        let version: i64 = only(self.query(sql, &[]).await?)?.try_get(0)?;
        let lacking = MIGRATIONS.get(version as usize..);
        let lacking = lacking.ok_or_else(|| Failure(too_new(version)))?;
        for (migration, version) in lacking.iter().zip(version + 1..) {
            let sql = format!("{migration}; INSERT INTO topicveil_schema VALUES ({version})");
            self.execute(&sql).await?;
        }
        self.execute("COMMIT").await
    }

    fn end<T>(mut self, result: T) -> T {
        drop(self.connection.take());
        result
    }

    async fn commit<T>(self, result: T) -> Outcome<T> {
        self.execute("COMMIT").await?;
        Ok(self.end(result))
    }
}

fn late() -> Failure {
    Failure(format!("no answer in {TIMEOUT:?}"))
}

impl From<Failure> for ControlError {
    fn from(Failure(cause): Failure) -> Self {
        Self::Unavailable(format!("PostgreSQL: {cause}"))
    }
}

fn only(mut rows: Vec<Row>) -> Outcome<Row> {
    rows.pop()
        .ok_or_else(|| Failure("a query gave no row".into()))
}

fn text<'a>(text: &'a &str) -> Parameter<'a> {
    (text, Type::TEXT)
}

impl PostgresStore {
    /// Does not connect yet.
    pub fn new(credentials: &SecretData) -> Result<Self> {
        Ok(Self {
            pool: login::pool(credentials)?,
            is_migrated: AtomicBool::new(false),
        })
    }

    async fn connect(&self) -> Outcome<Session> {
        let deadline = Instant::now() + TIMEOUT;
        let connection = timeout_at(deadline, self.pool.get()).await;
        let connection = connection
            .map_err(|_| late())?
            .map_err(|error| match error {
                PoolError::Backend(error) => error.into(),
                other => Failure(other.to_string()),
            })?;
        Ok(Session {
            connection: Some(connection),
            deadline,
        })
    }

    async fn session(&self) -> Outcome<Session> {
        let session = self.connect().await?;
        if !self.is_migrated.load(Ordering::Relaxed) {
            session.migrate(false).await?;
            self.is_migrated.store(true, Ordering::Relaxed);
        }
        Ok(session)
    }

    async fn transaction(&self) -> Outcome<Session> {
        let session = self.session().await?;
        session.execute(BEGIN).await?;
        Ok(session)
    }

    async fn rows<T>(
        &self,
        sql: &str,
        parameters: &[Parameter<'_>],
        of_row: fn(&Row) -> Outcome<T>,
    ) -> Result<Vec<T>> {
        let session = self.session().await?;
        let rows = session.query(sql, parameters).await?;
        Ok(session
            .end(rows)
            .iter()
            .map(of_row)
            .collect::<Outcome<_>>()?)
    }

    /// Runs a statement on the secrets as `new`, and counts the rows that it changes.
    async fn store(&self, key: &str, statement: &str, secrets: &[StoredSecret]) -> Result<usize> {
        let Some(generation) = secrets.first().map(|it| it.generation) else {
            return Ok(0);
        };
        let (session, wrapping) = (self.transaction().await?, number(generation.to_bytes()));
        session.lock(key, true).await?;
        let ids: Vec<_> = secrets.iter().map(|it| number(it.id.0)).collect();
        let indexes: Vec<_> = secrets.iter().map(|it| &it.index[..]).collect();
        let wrapped: Vec<_> = secrets.iter().map(|it| &it.wrapped[..]).collect();
        let parameters: [Parameter; _] = [
            text(&key),
            (&wrapping, Type::INT8),
            (&ids, Type::INT8_ARRAY),
            (&indexes, Type::BYTEA_ARRAY),
            (&wrapped, Type::BYTEA_ARRAY),
        ];
        let sql = format!(
            "WITH new AS (SELECT * FROM unnest($3, $4, $5) AS new (id, subject, wrapped)),
                changed AS ({statement} RETURNING 1)
            SELECT count(*), EXISTS (SELECT FROM topicveil_released WHERE key = $1 AND generation = $2)
            FROM changed"
        );
        let row = only(session.query(&sql, &parameters).await?)?;
        let read = || Outcome::Ok((row.try_get::<_, i64>(0)?, row.try_get(1)?));
        match read()? {
            (_, true) => Err(released(generation)),
            (count, false) => Ok(session.commit(count as usize).await?),
        }
    }
}

fn secret(row: &Row) -> Outcome<StoredSecret> {
    let (id, index) = (row.try_get(0)?, row.try_get(1)?);
    Ok(StoredSecret::of_row(
        id,
        index,
        row.try_get(2)?,
        row.try_get(3)?,
    ))
}

fn marker(row: &Row) -> Outcome<ErasedSecret> {
    let (id, index) = (row.try_get(0)?, row.try_get(1)?);
    Ok(marker_of_row(id, index, row.try_get(2)?, row.try_get(3)?))
}

fn position(row: &Row) -> Outcome<LogPosition> {
    let (epoch, erasures) = (row.try_get(0)?, row.try_get(1)?);
    Ok(LogPosition { epoch, erasures })
}

fn holder(row: &Row) -> Outcome<StoredHolder> {
    let numbers = [row.try_get(2)?, row.try_get(3)?, row.try_get(4)?];
    Ok(StoredHolder::of_row(
        row.try_get(0)?,
        row.try_get(1)?,
        numbers,
    ))
}

fn numbers(ids: &[SecretId]) -> Vec<i64> {
    ids.iter().map(|it| number(it.0)).collect()
}

fn slices(indexes: &[Index]) -> Vec<&[u8]> {
    indexes.iter().map(|it| &it[..]).collect()
}

/// One probe of an index for each value of `$2`. Given `= ANY`, the planner may read the whole table,
/// as its statistics lag far behind one that grows quickly.
fn for_each(query: &str, column: &str) -> String {
    format!(
        "SELECT found.* FROM unnest($2) AS wanted, LATERAL ({query} AND {column} = wanted OFFSET 0) AS found"
    )
}

#[async_trait]
impl SubjectStore for PostgresStore {
    async fn create(&self) -> Result<()> {
        let session = self.connect().await?;
        session.migrate(true).await?;
        session.end(Ok(()))
    }

    async fn position(&self, key: &str) -> Result<LogPosition> {
        let sql = "SELECT epoch, erasures FROM topicveil_logs WHERE key = $1";
        let mut found = self.rows(sql, &[text(&key)], position).await?;
        Ok(found.pop().unwrap_or_default())
    }

    async fn secrets_by_index(&self, key: &str, indexes: &[Index]) -> Result<Vec<StoredSecret>> {
        let (sql, indexes) = (for_each(SECRETS, "subject"), slices(indexes));
        (self.rows(&sql, &[text(&key), (&indexes, Type::BYTEA_ARRAY)], secret)).await
    }

    async fn secrets_by_id(&self, key: &str, ids: &[SecretId]) -> Result<Vec<StoredSecret>> {
        let (sql, ids) = (for_each(SECRETS, "id"), numbers(ids));
        (self.rows(&sql, &[text(&key), (&ids, Type::INT8_ARRAY)], secret)).await
    }

    async fn secrets_wrapped_by(
        &self,
        key: &str,
        generation: GenerationId,
        limit: usize,
    ) -> Result<Vec<StoredSecret>> {
        // A range in the index's order, so that no plan reads past all that has been rewrapped.
        let sql =
            format!("{SECRETS} AND generation BETWEEN $2 AND $2 ORDER BY generation LIMIT {limit}");
        let generation = number(generation.to_bytes());
        (self.rows(&sql, &[text(&key), (&generation, Type::INT8)], secret)).await
    }

    async fn add(&self, key: &str, secrets: &[StoredSecret]) -> Result<usize> {
        let sql = "INSERT INTO topicveil_secrets SELECT $1, id, subject, $2, wrapped FROM new ON CONFLICT DO NOTHING";
        self.store(key, sql, secrets).await
    }

    async fn rewrap(&self, key: &str, secrets: &[StoredSecret]) -> Result<()> {
        let sql =
            "UPDATE topicveil_secrets AS old SET generation = $2, wrapped = new.wrapped FROM new
            WHERE old.key = $1 AND old.id = new.id AND old.id = ANY ($3)";
        self.store(key, sql, secrets).await.map(drop)
    }

    async fn release(&self, key: &str, generation: GenerationId) -> Result<bool> {
        let (session, generation) = (self.transaction().await?, number(generation.to_bytes()));
        session.lock(key, false).await?;
        let parameters = [text(&key), (&generation, Type::INT8)];
        let sql = format!("{SECRETS} AND generation BETWEEN $2 AND $2 ORDER BY generation LIMIT 1");
        let is_free = session.query(&sql, &parameters).await?.is_empty();
        if is_free {
            let sql = "INSERT INTO topicveil_released VALUES ($1, $2) ON CONFLICT DO NOTHING";
            session.query(sql, &parameters).await?;
        }
        Ok(session.commit(is_free).await?)
    }

    async fn erase(&self, key: &str, markers: &[ErasedSecret]) -> Result<LogPosition> {
        let session = self.transaction().await?;
        // Its row lock keeps the log in the order of the commits.
        let sql =
            "INSERT INTO topicveil_logs VALUES ($1, 0, 0) ON CONFLICT (key) DO UPDATE SET key = $1";
        session.query(sql, &[text(&key)]).await?;
        let ids: Vec<_> = markers.iter().map(|it| number(it.id.0)).collect();
        let indexes: Vec<_> = markers.iter().map(|it| &it.index[..]).collect();
        let times: Vec<_> = markers.iter().map(|it| it.at.as_millisecond()).collect();
        let existed: Vec<_> = markers.iter().map(|it| it.existed).collect();
        let parameters: [Parameter; _] = [
            text(&key),
            (&ids, Type::INT8_ARRAY),
            (&indexes, Type::BYTEA_ARRAY),
            (&times, Type::INT8_ARRAY),
            (&existed, Type::BOOL_ARRAY),
        ];
        let sql = "WITH deleted AS (DELETE FROM topicveil_secrets WHERE key = $1 AND id = ANY ($2)),
            logged AS (
                INSERT INTO topicveil_erasures
                SELECT $1, (SELECT erasures FROM topicveil_logs WHERE key = $1) + row_number() OVER (), new.*
                FROM unnest($2, $3, $4, $5) AS new (id, subject, at, existed)
                WHERE NOT EXISTS (SELECT FROM topicveil_erasures WHERE key = $1 AND id = new.id)
                RETURNING 1)
            UPDATE topicveil_logs SET erasures = erasures + (SELECT count(*) FROM logged) WHERE key = $1
            RETURNING epoch, erasures";
        let reached = position(&only(session.query(sql, &parameters).await?)?)?;
        Ok(session.commit(reached).await?)
    }

    async fn markers_by_index(&self, key: &str, indexes: &[Index]) -> Result<Vec<ErasedSecret>> {
        let (sql, indexes) = (for_each(MARKERS, "subject"), slices(indexes));
        (self.rows(&sql, &[text(&key), (&indexes, Type::BYTEA_ARRAY)], marker)).await
    }

    async fn markers_by_id(&self, key: &str, ids: &[SecretId]) -> Result<Vec<ErasedSecret>> {
        let (sql, ids) = (for_each(MARKERS, "id"), numbers(ids));
        (self.rows(&sql, &[text(&key), (&ids, Type::INT8_ARRAY)], marker)).await
    }

    async fn erased_between(&self, key: &str, after: i64, last: i64) -> Result<Vec<SecretId>> {
        let sql = format!("{MARKERS} AND position > $2 AND position <= $3");
        let parameters = [text(&key), (&after, Type::INT8), (&last, Type::INT8)];
        self.rows(&sql, &parameters, |row| Ok(marker(row)?.id))
            .await
    }

    async fn set_epoch(&self, key: &str, epoch: i64) -> Result<()> {
        let session = self.transaction().await?;
        let sql = "INSERT INTO topicveil_logs VALUES ($1, $2, 0) ON CONFLICT (key) DO UPDATE SET epoch = $2";
        (session.query(sql, &[text(&key), (&epoch, Type::INT8)])).await?;
        Ok(session.commit(()).await?)
    }

    async fn note_holder(&self, key: &str, holder: &StoredHolder) -> Result<()> {
        let sql = "INSERT INTO topicveil_holders VALUES ($1, $2, $3, $4, $5, $6)
            ON CONFLICT (key, id) DO UPDATE SET epoch = $4, erasures = $5, at = $6";
        let at = holder.at.as_millisecond();
        let parameters: [Parameter; _] = [
            text(&key),
            (&holder.id, Type::TEXT),
            (&holder.name, Type::TEXT),
            (&holder.seen.epoch, Type::INT8),
            (&holder.seen.erasures, Type::INT8),
            (&at, Type::INT8),
        ];
        self.rows(sql, &parameters, |_| Ok(())).await.map(drop)
    }

    async fn remove_holders(&self, key: &str, ids: &[String]) -> Result<()> {
        let sql = "DELETE FROM topicveil_holders WHERE key = $1 AND id = ANY ($2)";
        let parameters = [text(&key), (&ids, Type::TEXT_ARRAY)];
        self.rows(sql, &parameters, |_| Ok(())).await.map(drop)
    }

    async fn holders(&self, key: &str) -> Result<Vec<StoredHolder>> {
        let sql = "SELECT id, name, epoch, erasures, at FROM topicveil_holders WHERE key = $1";
        self.rows(sql, &[text(&key)], holder).await
    }
}
