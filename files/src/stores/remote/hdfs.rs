//! Writes to HDFS as to a local disk: a hidden draft gets the old file's owner, permissions and time,
//! and then its name. HDFS has no conditional rename, so the old file is compared just before.

use std::io;
use std::time::{SystemTime, UNIX_EPOCH};

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use hdfs_native::client::FileStatus;
use hdfs_native::file::FileWriter;
use hdfs_native::{Client, ClientBuilder, HdfsError, WriteOptions};
use hdfs_native_object_store::HdfsObjectStore;
use object_store::ObjectStore;
use object_store::path::Path as Key;

use super::errors::from_hdfs;
use super::{Place, Sink, Store, runtime};
use crate::stores::{Condition, Object, OldContent};

const SNAPSHOT: OldContent = OldContent::Kept(
    "an HDFS snapshot still holds what was removed: delete it with `hdfs dfs -deleteSnapshot`",
);

/// Of a file that replaces none. Its group is that of its folder.
const NEW_FILE_MODE: u32 = 0o640;

pub(super) struct Hdfs {
    client: Client,
    objects: HdfsObjectStore,
}

fn explain(error: HdfsError) -> io::Error {
    from_hdfs(&error)
}

fn milliseconds(time: SystemTime) -> u64 {
    (time.duration_since(UNIX_EPOCH)).map_or(0, |it| it.as_millis() as u64)
}

impl Hdfs {
    pub fn connect(authority: &str) -> io::Result<Self> {
        let mut builder = ClientBuilder::new()
            .with_url(format!("hdfs://{authority}/"))
            .with_io_runtime(runtime::handle()?.clone());
        if authority.contains(':') {
            // With one NameNode there is no failover to wait minutes for.
            builder = builder.with_config([("dfs.client.failover.max.attempts", "2")]);
        }
        let client = builder.build().map_err(explain)?;
        let objects = HdfsObjectStore::new(client.clone());
        Ok(Self { client, objects })
    }
}

async fn old_content(client: &Client, key: &Key) -> OldContent {
    let path = format!("/{key}");
    for (at, _) in path.match_indices('/') {
        let (folder, below) = path.split_at(at);
        let snapshots = format!("{folder}/.snapshot");
        for snapshot in (client.list_status(&snapshots, false).await).unwrap_or_default() {
            let copy = format!("{}{below}", snapshot.path);
            if client.get_file_info(&copy).await.is_ok() {
                return SNAPSHOT;
            }
        }
    }
    OldContent::Gone
}

#[async_trait]
impl Store for Hdfs {
    fn objects(&self) -> &dyn ObjectStore {
        &self.objects
    }

    async fn directories(&self, key: &Key) -> io::Result<Vec<Key>> {
        let mut listing = self
            .client
            .list_status_iter(&format!("/{key}"), true)
            .into_stream();
        let mut found = Vec::new();
        while let Some(status) = listing.next().await {
            match status {
                Ok(status) if status.isdir => found.extend(Key::parse(&status.path)),
                Ok(_) | Err(HdfsError::FileNotFound(_)) => {}
                Err(error) => return Err(explain(error)),
            }
        }
        Ok(found)
    }

    /// A file's length and time leave out a block that is being written, while its use of space
    /// counts that block as full.
    async fn check_complete(&self, key: &Key) -> io::Result<()> {
        let path = format!("/{key}");
        let status = self.client.get_file_info(&path).await.map_err(explain)?;
        let summary = self.client.get_content_summary(&path).await;
        let space = summary.map_err(explain)?.space_consumed;
        let copies = u64::from(status.replication.unwrap_or(1).max(1));
        let block = status.blocksize.unwrap_or(0) * copies;
        if space > status.length as u64 * copies && space.is_multiple_of(block) {
            return Err(io::Error::other(
                "it is still being written: wait for its writer, or run `hdfs debug recoverLease`",
            ));
        }
        Ok(())
    }

    async fn begin(
        &self,
        place: Place,
        condition: Condition,
        modified: Option<SystemTime>,
    ) -> io::Result<Box<dyn Sink>> {
        let (client, path) = (self.client.clone(), format!("/{}", place.key));
        let old = match place.check(&condition).await? {
            Some(_) => Some(client.get_file_info(&path).await.map_err(explain)?),
            None => None,
        };
        let modified = match &condition {
            // The time is part of the version, which must differ.
            Condition::Unchanged(old) => Some(milliseconds(modified.unwrap_or(old.modified)) + 1),
            _ => modified.map(milliseconds),
        };
        // Under one name, a run could put another's half-written draft in place.
        let (folder, name) = path.rsplit_once('/').unwrap_or_default();
        let now = SystemTime::now().duration_since(UNIX_EPOCH);
        let draft = format!(
            "{folder}/.{name}.{:x}.topicveil",
            now.unwrap_or_default().as_nanos()
        );
        let options = WriteOptions {
            block_size: old.as_ref().and_then(|it| it.blocksize),
            replication: old.as_ref().and_then(|it| it.replication),
            permission: if old.is_some() { 0o600 } else { NEW_FILE_MODE },
            ..WriteOptions::default()
        };
        let writer = client.create(&draft, options).await.map_err(explain)?;
        Ok(Box::new(Draft {
            client,
            place,
            condition,
            old,
            modified,
            path: draft,
            writer,
        }))
    }

    async fn delete(&self, place: &Place, object: &Object) -> io::Result<OldContent> {
        self.check_complete(&place.key).await?;
        place.head_unchanged(object).await?;
        let path = format!("/{}", place.key);
        self.client.delete(&path, false).await.map_err(explain)?;
        Ok(old_content(&self.client, &place.key).await)
    }

    async fn remove_folder(&self, place: &Place) -> io::Result<()> {
        let path = format!("/{}", place.key);
        if !(self.client.get_file_info(&path).await).is_ok_and(|it| it.isdir) {
            return Ok(());
        }
        match self.client.delete(&path, false).await {
            Err(HdfsError::RPCError(class, _)) if class.contains("NotEmpty") => Ok(()),
            deleted => deleted.map(drop).map_err(explain),
        }
    }
}

struct Draft {
    client: Client,
    place: Place,
    condition: Condition,
    old: Option<FileStatus>,
    modified: Option<u64>,
    path: String,
    writer: FileWriter,
}

async fn copy_access(client: &Client, old: &FileStatus, to: &str) -> Result<(), HdfsError> {
    // A cluster may have ACLs turned off.
    if let Ok(acl) = client.get_acl_status(&old.path).await {
        client.remove_acl(to).await?;
        if !acl.entries.is_empty() {
            client.modify_acl_entries(to, acl.entries).await?;
        }
    }
    client.set_permission(to, old.permission.into()).await?;
    // Only a superuser may give a file away, and the data matters more than its owner.
    let _ = client.set_owner(to, None, Some(&old.group)).await;
    let _ = client.set_owner(to, Some(&old.owner), None).await;
    Ok(())
}

#[async_trait]
impl Sink for Draft {
    async fn write(&mut self, part: Bytes) -> io::Result<()> {
        let written = self.writer.write_bytes(part).await;
        written.map(drop).map_err(explain)
    }

    async fn finish(&mut self, last: Bytes) -> io::Result<OldContent> {
        self.write(last).await?;
        self.writer.close().await.map_err(explain)?;
        let (client, place) = (&self.client, &self.place);
        if let Some(time) = self.modified {
            let now = milliseconds(SystemTime::now());
            (client.set_times(&self.path, time, now).await).map_err(explain)?;
        }
        if let Some(old) = &self.old {
            (copy_access(client, old, &self.path).await).map_err(explain)?;
            place.store.check_complete(&place.key).await?;
        }
        let existed = place.check(&self.condition).await?.is_some();
        let replaces = !matches!(self.condition, Condition::Absent);
        let target = format!("/{}", place.key);
        (client.rename(&self.path, &target, replaces).await).map_err(explain)?;
        Ok(match existed {
            true => old_content(client, &place.key).await,
            false => OldContent::Gone,
        })
    }

    async fn abort(&mut self) {
        let _ = self.writer.close().await;
        let _ = self.client.delete(&self.path, false).await;
    }
}
