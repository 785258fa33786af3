//! Writes to Cloud Storage through its JSON API, since the multipart uploads of its XML API, which
//! `object_store` speaks, take no condition.

use std::io;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use bytes::Bytes;
use object_store::ObjectStore;
use object_store::signer::{HeaderMap, Method};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value, json};

use super::errors::{changed, taken};
use super::http::{Answer, Http, headers};
use super::{Found, Place, Sink, Store, VERSIONS, age};
use crate::stores::{Condition, Object, OldContent};

const SOFT_DELETE: OldContent = OldContent::MayBeKept(
    "unless the bucket's soft delete is off, what was removed can be restored until that expires, by default in 7 days",
);

/// The fields of an object that its rewrite gets too.
const KEPT_FIELDS: [&str; 8] = [
    "cacheControl",
    "contentDisposition",
    "contentEncoding",
    "contentLanguage",
    "contentType",
    "customTime",
    "metadata",
    "storageClass",
];

pub(super) struct Gcs {
    objects: Box<dyn ObjectStore>,
    api: Arc<Api>,
}

struct Api {
    http: Http,
    endpoint: String,
    bucket: String,
}

fn escape(text: impl AsRef<str>) -> String {
    utf8_percent_encode(text.as_ref(), NON_ALPHANUMERIC).to_string()
}

fn generation(found: &Found) -> io::Result<&str> {
    let generation = found.meta.version.as_deref();
    generation.ok_or_else(|| io::Error::other("Cloud Storage did not give its generation"))
}

impl Api {
    async fn ask(&self, method: Method, key: impl AsRef<str>, query: &str) -> io::Result<Answer> {
        let (endpoint, bucket, name) = (&self.endpoint, &self.bucket, escape(key));
        let url = format!("{endpoint}/storage/v1/b/{bucket}/o/{name}?{query}");
        (self.http.send(method, &url, HeaderMap::new(), Bytes::new())).await
    }

    /// Of an object that was there a moment ago.
    fn success(&self, answer: Answer) -> io::Result<Answer> {
        match answer.status {
            404 => Err(changed()),
            _ => self.http.success(answer),
        }
    }

    async fn old_content(&self, place: &Place, generation: &str) -> OldContent {
        let query = format!("generation={generation}");
        match self.ask(Method::GET, &place.key, &query).await {
            Ok(Answer { status: 200, .. }) => VERSIONS,
            _ => SOFT_DELETE,
        }
    }
}

impl Gcs {
    pub fn new(objects: impl ObjectStore, http: Http, endpoint: &str, bucket: &str) -> Self {
        let api = Arc::new(Api {
            http,
            endpoint: endpoint.into(),
            bucket: bucket.into(),
        });
        let objects = Box::new(objects);
        Self { objects, api }
    }
}

/// What to say of a new object so that it is like `old`.
fn like(old: &Value) -> Map<String, Value> {
    let field = |name: &str| Some((name.to_owned(), old.get(name)?.clone()));
    let mut fields: Map<_, _> = KEPT_FIELDS.into_iter().filter_map(field).collect();
    if let Some(acl) = old["acl"].as_array().filter(|it| !it.is_empty()) {
        let entry = |it: &Value| json!({"entity": it["entity"], "role": it["role"]});
        fields.insert("acl".into(), acl.iter().map(entry).collect());
    }
    fields
}

#[async_trait]
impl Store for Gcs {
    fn objects(&self) -> &dyn ObjectStore {
        &*self.objects
    }

    async fn begin(
        &self,
        place: Place,
        condition: Condition,
        mut modified: Option<SystemTime>,
    ) -> io::Result<Box<dyn Sink>> {
        let api = self.api.clone();
        let mut url = format!(
            "{}/upload/storage/v1/b/{}/o?uploadType=resumable&name={}",
            api.endpoint,
            api.bucket,
            escape(&place.key)
        );
        let mut resource = json!({});
        match &condition {
            Condition::Any => {}
            Condition::Absent => url += "&ifGenerationMatch=0",
            Condition::Unchanged(object) => {
                let old = place.head_unchanged(object).await?;
                modified.get_or_insert(age::of(&old));
                let condition = format!("ifGenerationMatch={}", generation(&old)?);
                let query = format!("projection=full&{condition}");
                let answer = api.success(api.ask(Method::GET, &place.key, &query).await?)?;
                let old: Value = serde_json::from_str(&answer.body)?;
                resource = like(&old).into();
                url += &format!("&{condition}");
                if let Some(version) = old["kmsKeyName"].as_str() {
                    let key = version.split("/cryptoKeyVersions/").next();
                    url += &format!("&kmsKeyName={}", escape(key.unwrap_or(version)));
                }
            }
        }
        resource["name"] = place.key.as_ref().into();
        if let Some(time) = modified {
            if !resource["metadata"].is_object() {
                resource["metadata"] = json!({});
            }
            resource["metadata"][age::NAME] = age::value(time).into();
        }
        let json = headers(&[("content-type", "application/json")])?;
        let body = resource.to_string().into();
        let answer = api.http.send(Method::POST, &url, json, body).await?;
        let answer = conditional(&api, &condition, answer)?;
        let session = (answer.headers.get("location")).and_then(|it| it.to_str().ok());
        let session = session.ok_or_else(|| io::Error::other("Cloud Storage began no upload"))?;
        Ok(Box::new(Resumable {
            session: session.into(),
            stored: 0,
            api,
            place,
            condition,
        }))
    }

    async fn delete(&self, place: &Place, object: &Object) -> io::Result<OldContent> {
        let old = place.head_unchanged(object).await?;
        let query = format!("ifGenerationMatch={}", generation(&old)?);
        let answer = self.api.ask(Method::DELETE, &place.key, &query).await?;
        self.api.success(answer)?;
        Ok(self.api.old_content(place, generation(&old)?).await)
    }

    async fn remove_folder(&self, place: &Place) -> io::Result<()> {
        let marker = format!("{}/", place.key);
        match self.api.ask(Method::DELETE, marker, "").await? {
            Answer { status: 404, .. } => Ok(()),
            answer => self.api.http.success(answer).map(drop),
        }
    }
}

fn conditional(api: &Api, condition: &Condition, answer: Answer) -> io::Result<Answer> {
    match (answer.status, condition) {
        (412, Condition::Absent) => Err(taken()),
        _ => api.http.success(answer),
    }
}

struct Resumable {
    api: Arc<Api>,
    place: Place,
    condition: Condition,
    /// A URL that lets whoever has it write the object.
    session: String,
    stored: usize,
}

impl Resumable {
    /// Sends until the store has it all, for it may keep only the start of what it is sent.
    async fn send(&mut self, mut part: Bytes, is_last: bool) -> io::Result<()> {
        let end = self.stored + part.len();
        let total = if is_last { end.to_string() } else { "*".into() };
        loop {
            let range = match part.len() {
                0 => format!("bytes */{total}"),
                _ => format!("bytes {}-{}/{total}", self.stored, end - 1),
            };
            let range = headers(&[("content-range", &range)])?;
            let http = &self.api.http;
            let answer = (http.send(Method::PUT, &self.session, range, part.clone())).await?;
            if answer.status != 308 {
                conditional(&self.api, &self.condition, answer)?;
                let early = || io::Error::other("Cloud Storage ended the upload early");
                return is_last.then_some(()).ok_or_else(early);
            }
            let last_byte = (answer.headers.get("range"))
                .and_then(|it| it.to_str().ok()?.rsplit_once('-')?.1.parse::<usize>().ok())
                .filter(|it| (self.stored..end).contains(it))
                .ok_or_else(|| io::Error::other("Cloud Storage lost a part: run this again"))?;
            part = part.slice(last_byte + 1 - self.stored..);
            self.stored = last_byte + 1;
            if part.is_empty() && !is_last {
                return Ok(());
            }
        }
    }
}

#[async_trait]
impl Sink for Resumable {
    async fn write(&mut self, part: Bytes) -> io::Result<()> {
        self.send(part, false).await
    }

    async fn finish(&mut self, last: Bytes) -> io::Result<OldContent> {
        let old = self.place.check(&self.condition).await?;
        self.send(last, true).await?;
        Ok(match old {
            Some(old) => self.api.old_content(&self.place, generation(&old)?).await,
            None => OldContent::Gone,
        })
    }

    async fn abort(&mut self) {
        let (http, none) = (&self.api.http, HeaderMap::new());
        let _ = (http.send(Method::DELETE, &self.session, none, Bytes::new())).await;
    }
}
