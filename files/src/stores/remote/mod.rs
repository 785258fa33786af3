//! Listing and reading are the same in every store. Writing is each [`Store`]'s own.

mod age;
mod blobs;
mod connect;
mod download;
mod errors;
mod gcs;
mod hdfs;
mod http;
mod listing;
mod location;
mod runtime;
mod upload;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use bytes::Bytes;
use object_store::path::Path as Key;
use object_store::{Attribute, Attributes, GetOptions, ObjectMeta, ObjectStore};

pub(crate) use download::open;
pub(crate) use listing::{contents, has_any, list_if_all, remove_empty_folder};
pub(crate) use upload::Upload;

use super::{Condition, Object, OldContent};
use errors::{changed, taken};
use http::{Head, watch_head};
use location::{Bucket, Kind, Location};
use runtime::run;

const VERSIONS: OldContent = OldContent::Kept(
    "the bucket keeps old versions, which still hold what was removed: delete them, or let a lifecycle rule expire them",
);

/// What a store says of an object.
struct Found {
    meta: ObjectMeta,
    attributes: Attributes,
    /// Not from HDFS.
    raw: Option<Head>,
}

/// One bucket, container or file system.
#[async_trait]
trait Store: Send + Sync {
    fn objects(&self) -> &dyn ObjectStore;

    /// The real directories below a folder, which its objects do not show.
    async fn directories(&self, _: &Key) -> io::Result<Vec<Key>> {
        Ok(Vec::new())
    }

    /// Refuses a file of which a writer holds bytes that cannot be seen yet.
    async fn check_complete(&self, _: &Key) -> io::Result<()> {
        Ok(())
    }

    async fn begin(
        &self,
        place: Place,
        condition: Condition,
        modified: Option<SystemTime>,
    ) -> io::Result<Box<dyn Sink>>;

    async fn delete(&self, place: &Place, object: &Object) -> io::Result<OldContent>;

    /// Removes a folder that was seen to be empty, or its marker. It never removes a file.
    async fn remove_folder(&self, place: &Place) -> io::Result<()>;
}

/// An object that is being written, and that nobody sees until it is finished.
#[async_trait]
trait Sink: Send {
    /// Each part has the same size.
    async fn write(&mut self, part: Bytes) -> io::Result<()>;
    /// `last` is empty only if the whole object is.
    async fn finish(&mut self, last: Bytes) -> io::Result<OldContent>;
    async fn abort(&mut self);
}

/// A key in a store.
#[derive(Clone)]
struct Place {
    store: Arc<dyn Store>,
    bucket: Bucket,
    /// The URL up to the key, as it was typed.
    root: String,
    key: Key,
}

impl Place {
    fn of(url: &Path) -> io::Result<Self> {
        let Location { bucket, root, key } = Location::parse(url)?;
        Ok(Self {
            store: connect::store(&bucket)?,
            bucket,
            root,
            key,
        })
    }

    fn explain(&self, error: object_store::Error) -> io::Error {
        errors::explain(self.bucket.kind, &error)
    }

    fn url_of(&self, key: &Key) -> PathBuf {
        format!("{}/{key}", self.root).into()
    }

    fn object(&self, meta: &ObjectMeta) -> Object {
        Object {
            url: self.url_of(&meta.location),
            size: meta.size,
            modified: meta.last_modified.into(),
            version: version(meta).into(),
        }
    }

    async fn head(&self) -> io::Result<Option<Found>> {
        let options = GetOptions::new().with_head(true);
        let (found, raw) = watch_head(self.store.objects().get_opts(&self.key, options)).await;
        match found {
            Ok(found) => Ok(Some(Found {
                meta: found.meta,
                attributes: found.attributes,
                raw,
            })),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.explain(error)),
        }
    }

    async fn head_unchanged(&self, object: &Object) -> io::Result<Found> {
        let found = self.head().await?;
        found
            .filter(|it| is_same(&it.meta, object))
            .ok_or_else(changed)
    }

    /// What is there now, if that meets the condition. It is also asked just before a conditional
    /// request, for the servers that ignore the condition.
    async fn check(&self, condition: &Condition) -> io::Result<Option<Found>> {
        if let Condition::Unchanged(object) = condition {
            return self.head_unchanged(object).await.map(Some);
        }
        match (self.head().await, condition) {
            (Ok(Some(_)), Condition::Absent) => Err(taken()),
            // A right to write is enough.
            (Err(error), _) if error.kind() == io::ErrorKind::PermissionDenied => Ok(None),
            (found, _) => found,
        }
    }
}

/// Azure quotes an ETag in a header, and not in a listing.
fn version(meta: &ObjectMeta) -> &str {
    meta.e_tag.as_deref().unwrap_or_default().trim_matches('"')
}

fn is_same(meta: &ObjectMeta, object: &Object) -> bool {
    meta.size == object.size && version(meta) == object.version
}

/// As Hadoop marks one in Azure.
fn is_folder(found: &Found) -> bool {
    let mark = Attribute::Metadata("hdi_isfolder".into());
    found.meta.size == 0 && found.attributes.get(&mark).is_some()
}

/// The object at exactly this URL. `None` for a folder, as which any URL that ends in `/` counts.
pub(crate) fn head(url: &Path) -> io::Result<Option<Object>> {
    let place = Place::of(url)?;
    if place.key.is_root() || url.as_os_str().as_encoded_bytes().ends_with(b"/") {
        return Ok(None);
    }
    run(async move {
        match place.head().await {
            Ok(Some(found)) => {
                let is_marker = is_folder(&found)
                    || found.meta.size == 0 && place.has_any().await.unwrap_or(false);
                Ok((!is_marker).then(|| place.object(&found.meta)))
            }
            Ok(None) => Ok(None),
            // A right to `lake/*` does not cover `lake`. And only a listing's refusal says why.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                place.has_any().await?.then_some(None).ok_or(error)
            }
            Err(error) => Err(error),
        }
    })
}

/// Whether this URL is another way to write the object's own, such as `s3a://` for `s3://`.
pub(crate) fn is_at(object: &Object, url: &Path) -> bool {
    let (Ok(own), Ok(other)) = (Location::parse(&object.url), Location::parse(url)) else {
        return false;
    };
    let has_aliases = matches!(own.bucket.kind, Kind::Azure | Kind::Hdfs);
    let has_its_version =
        || head(url).is_ok_and(|it| it.is_some_and(|it| it.version == object.version));
    (own.key == other.key && own.bucket.kind == other.bucket.kind)
        && (own.bucket == other.bucket || has_aliases && has_its_version())
}

/// When its records were written, which is earlier than `modified` if it was rewritten since. It
/// costs a request.
pub(crate) fn data_modified(object: &Object) -> io::Result<SystemTime> {
    let (place, object) = (Place::of(&object.url)?, object.clone());
    run(async move { Ok(age::of(&place.head_unchanged(&object).await?)) })
}

/// Deletes it, unless it has changed.
pub(crate) fn delete(object: &Object) -> io::Result<OldContent> {
    let (place, object) = (Place::of(&object.url)?, object.clone());
    run(async move { place.store.delete(&place, &object).await })
}
