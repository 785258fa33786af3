//! Writes to S3 and Azure, whose uploads and conditions have the same shape.

use std::io;
use std::time::SystemTime;

use async_trait::async_trait;
use bytes::Bytes;
use object_store::signer::{HeaderMap, HeaderName, Method};
use object_store::{
    Attribute, Attributes, MultipartUpload, ObjectStore, ObjectStoreExt, PutMode,
    PutMultipartOptions, PutOptions, PutResult, TagSet, UpdateVersion,
};

use super::errors::{changed, invalid, taken};
use super::http::{Head, Http, headers, watch_head, with_headers};
use super::location::Kind;
use super::{Found, Place, Sink, Store, VERSIONS, age};
use crate::stores::{Condition, Object, OldContent};

const SOFT_DELETE: OldContent = OldContent::MayBeKept(
    "if the account has soft delete, or a blob has snapshots, what was removed can be restored until they expire",
);

/// The headers of an object that its rewrite gets too.
const KEPT_HEADERS: [&str; 7] = [
    "expires",
    "x-amz-server-side-encryption",
    "x-amz-server-side-encryption-aws-kms-key-id",
    "x-amz-server-side-encryption-bucket-key-enabled",
    "x-amz-storage-class",
    "x-ms-access-tier",
    ENCRYPTION_SCOPE,
];
const ENCRYPTION_SCOPE: &str = "x-ms-encryption-scope";
/// Where rclone and s3cmd keep a checksum of the old content.
const STALE_METADATA: [&str; 2] = ["md5chksum", "s3cmd-attrs"];

pub(super) struct Blobs {
    objects: Box<dyn ObjectStore>,
    http: Http,
}

fn raw(found: &Found) -> io::Result<&Head> {
    let head = found.raw.as_ref();
    head.ok_or_else(|| io::Error::other("the store's answer had no headers"))
}

fn if_match(object: &Object) -> io::Result<HeaderMap> {
    headers(&[("if-match", &format!("\"{}\"", object.version))])
}

/// S3 calls a version `null` if it was written while versioning was off.
fn is_version(id: Option<&String>) -> bool {
    id.is_some_and(|it| it != "null")
}

/// The text of each `<name>` element.
fn elements<'a>(xml: &'a str, name: &str) -> Vec<&'a str> {
    let (open, empty) = (format!("{name}>"), format!("{name}/"));
    let text = |tag: &'a str| {
        let is_empty = tag.replace(' ', "").starts_with(&empty);
        tag.strip_prefix(&open).or(is_empty.then_some(""))
    };
    xml.split('<').filter_map(text).collect()
}

impl Blobs {
    pub fn new(objects: impl ObjectStore, http: Http) -> Self {
        let objects = Box::new(objects);
        Self { objects, http }
    }

    /// Access policies and lifecycle rules may depend on them.
    async fn tags(&self, head: &Head) -> io::Result<TagSet> {
        let (count, query) = match self.http.kind {
            Kind::Azure => ("x-ms-tag-count", "comp=tags"),
            _ => ("x-amz-tagging-count", "tagging="),
        };
        let mut tags = TagSet::default();
        if head.headers.get(count).is_some_and(|it| it != "0") {
            let url = format!("{}?{query}", head.url);
            let request = self
                .http
                .send(Method::GET, &url, HeaderMap::new(), Bytes::new());
            let xml = self.http.success(request.await?)?.body;
            for (key, value) in elements(&xml, "Key").iter().zip(elements(&xml, "Value")) {
                tags.push(key, value);
            }
        }
        Ok(tags)
    }

    async fn settings_of(&self, old: &Found) -> io::Result<Settings> {
        let head = raw(old)?;
        if (head.headers.get("x-ms-blob-type")).is_some_and(|it| it != "BlockBlob") {
            return Err(invalid(
                "an append or page blob cannot be rewritten: copy it to a block blob",
            ));
        }
        let mut headers = HeaderMap::new();
        for name in KEPT_HEADERS.map(HeaderName::from_static) {
            headers.extend(head.headers.get(&name).map(|it| (name, it.clone())));
        }
        if (head.headers.get("x-ms-access-tier-inferred")).is_some_and(|it| it == "true") {
            headers.remove("x-ms-access-tier");
        }
        let mut attributes = old.attributes.clone();
        for name in STALE_METADATA {
            attributes.remove(&Attribute::Metadata(name.into()));
        }
        Ok(Settings {
            headers,
            attributes,
            tags: self.tags(head).await?,
        })
    }
}

#[async_trait]
impl Store for Blobs {
    fn objects(&self) -> &dyn ObjectStore {
        &*self.objects
    }

    async fn begin(
        &self,
        place: Place,
        condition: Condition,
        mut modified: Option<SystemTime>,
    ) -> io::Result<Box<dyn Sink>> {
        let mut settings = Settings::default();
        if let Condition::Unchanged(object) = &condition {
            let old = place.head_unchanged(object).await?;
            modified.get_or_insert(age::of(&old));
            settings = self.settings_of(&old).await?;
        }
        if let Some(time) = modified {
            let name = Attribute::Metadata(age::NAME.into());
            settings.attributes.insert(name, age::value(time).into());
        }
        Ok(Box::new(Blob {
            place,
            condition,
            settings,
            parts: None,
        }))
    }

    async fn delete(&self, place: &Place, object: &Object) -> io::Result<OldContent> {
        let old = place.head_unchanged(object).await?;
        let url = &raw(&old)?.url;
        let request = self
            .http
            .send(Method::DELETE, url, if_match(object)?, Bytes::new());
        let answer = request.await?;
        if answer.status == 404 {
            return Err(changed());
        }
        let answer = self.http.success(answer)?;
        let says = |name, value| answer.headers.get(name).is_some_and(|it| it == value);
        let is_marker = says("x-amz-delete-marker", "true");
        Ok(match self.http.kind {
            _ if is_marker || is_version(old.meta.version.as_ref()) => VERSIONS,
            Kind::Azure if !says("x-ms-delete-type-permanent", "true") => SOFT_DELETE,
            _ => OldContent::Gone,
        })
    }

    async fn remove_folder(&self, place: &Place) -> io::Result<()> {
        let (_, Some(Head { url, headers })) = watch_head(self.objects.head(&place.key)).await
        else {
            return Ok(());
        };
        let is_directory = headers.get("x-ms-meta-hdi_isfolder").is_some();
        let url = if is_directory { url } else { url + "/" };
        let ask = |method| self.http.send(method, &url, HeaderMap::new(), Bytes::new());
        if ask(Method::HEAD).await?.status == 200 {
            let answer = ask(Method::DELETE).await?;
            // Or it is gone, or no longer empty.
            if !matches!(answer.status, 404 | 409) {
                self.http.success(answer)?;
            }
        }
        Ok(())
    }
}

#[derive(Default)]
struct Settings {
    headers: HeaderMap,
    attributes: Attributes,
    tags: TagSet,
}

struct Blob {
    place: Place,
    condition: Condition,
    settings: Settings,
    parts: Option<Box<dyn MultipartUpload>>,
}

impl Blob {
    async fn put_whole(&mut self, content: Bytes) -> object_store::Result<PutResult> {
        let mode = match &self.condition {
            Condition::Any => PutMode::Overwrite,
            Condition::Absent => PutMode::Create,
            Condition::Unchanged(object) => PutMode::Update(UpdateVersion {
                e_tag: Some(format!("\"{}\"", object.version)),
                version: None,
            }),
        };
        let options = PutOptions {
            mode,
            tags: self.settings.tags.clone(),
            attributes: self.settings.attributes.clone(),
            ..PutOptions::default()
        };
        let Place { store, key, .. } = &self.place;
        let put = store.objects().put_opts(key, content.into(), options);
        with_headers(self.settings.headers.clone(), put).await
    }

    /// S3 takes an object's settings with the first request of an upload, and Azure with the last.
    fn last_headers(&self) -> io::Result<HeaderMap> {
        let mut all = match &self.condition {
            Condition::Any => HeaderMap::new(),
            Condition::Absent => headers(&[("if-none-match", "*")])?,
            Condition::Unchanged(object) => if_match(object)?,
        };
        if self.place.bucket.kind == Kind::Azure {
            all.extend(self.settings.headers.clone());
        }
        Ok(all)
    }
}

#[async_trait]
impl Sink for Blob {
    async fn write(&mut self, part: Bytes) -> io::Result<()> {
        let (place, settings) = (&self.place, &self.settings);
        let parts = match &mut self.parts {
            Some(parts) => parts,
            none => {
                let options = PutMultipartOptions {
                    tags: settings.tags.clone(),
                    attributes: settings.attributes.clone(),
                    ..PutMultipartOptions::default()
                };
                let start = place
                    .store
                    .objects()
                    .put_multipart_opts(&place.key, options);
                let started = with_headers(settings.headers.clone(), start).await;
                none.insert(started.map_err(|it| place.explain(it))?)
            }
        };
        let mut headers = HeaderMap::new();
        if let Some(scope) = settings.headers.get(ENCRYPTION_SCOPE) {
            headers.insert(ENCRYPTION_SCOPE, scope.clone());
        }
        let sent = with_headers(headers, parts.put_part(part.into())).await;
        sent.map_err(|it| place.explain(it))
    }

    async fn finish(&mut self, last: Bytes) -> io::Result<OldContent> {
        if self.parts.is_some() {
            self.write(last.clone()).await?;
        }
        let old = self.place.check(&self.condition).await?;
        let last_headers = self.last_headers()?;
        let stored = match &mut self.parts {
            Some(parts) => with_headers(last_headers, parts.complete()).await,
            None => self.put_whole(last).await,
        };
        let new = stored.map_err(|error| match (self.place.explain(error), &self.condition) {
            (error, Condition::Absent) if error.kind() == changed().kind() => taken(),
            (error, _) => error,
        })?;
        Ok(match old.map(|it| it.meta.version) {
            None => OldContent::Gone,
            Some(id) if is_version(id.as_ref()) || is_version(new.version.as_ref()) => VERSIONS,
            Some(_) if self.place.bucket.kind == Kind::Azure => SOFT_DELETE,
            Some(_) => OldContent::Gone,
        })
    }

    async fn abort(&mut self) {
        if let Some(parts) = &mut self.parts {
            let _ = parts.abort().await;
        }
    }
}
