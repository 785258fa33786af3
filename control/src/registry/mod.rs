//! Schemas from a registry, each with everything that it refers to.

mod apicurio;
mod confluent;

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::time::Duration;

use reqwest::header::HeaderMap;
use reqwest::{Client, StatusCode, Url};
use topicveil_crds::SchemaRegistry;
use topicveil_engine::{SchemaFormat, SchemaId, SchemaReference, SchemaSource};

use crate::{ControlError, Hidden, SecretData, http, lock, telemetry};

const PEER: &str = "the schema registry";
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_SCHEMA_BYTES: usize = 16 << 20;
const MAX_REFERENCES: usize = 1000;
const MAX_CACHE_BYTES: usize = 64 << 20;

pub struct Registry {
    client: Client,
    base: Url,
    login: Option<RegistryLogin>,
    cache: Mutex<Cache>,
}

enum RegistryLogin {
    Password(String, Hidden),
    Token(Hidden),
}

#[derive(Default)]
struct Cache {
    schemas: HashMap<SchemaId, SchemaSource>,
    bytes: usize,
}

/// One schema as a registry holds it.
struct Entry {
    format: SchemaFormat,
    text: String,
    references: Vec<Link>,
}

/// The name by which one schema imports another, and the other's path in the registry.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Link {
    name: String,
    path: Vec<String>,
}

struct Answer {
    headers: HeaderMap,
    body: Vec<u8>,
}

impl Registry {
    /// `ca` is the content of `tls.caSecret`, if the spec names one.
    pub fn new(
        spec: &SchemaRegistry,
        ca: Option<&str>,
        credentials: &SecretData,
    ) -> Result<Self, ControlError> {
        let is_plain =
            |url: &Url| matches!(url.scheme(), "http" | "https") && url.password().is_none();
        let base = Url::parse(&spec.url).ok().filter(is_plain).ok_or_else(|| {
            ControlError::Invalid(format!(
                "{PEER}'s URL must start with http:// or https:// and hold no password"
            ))
        })?;
        let ca = ca.or_else(|| spec.tls.as_ref()?.ca.as_deref());
        let client = http::builder(ca)?.timeout(TIMEOUT).build();
        let is_only_authority =
            credentials.text("ca.crt").is_some() && credentials.text("username").is_none();
        let login = match credentials.text("token") {
            Some(token) => Some(RegistryLogin::Token(token.into())),
            None if credentials.is_empty() || is_only_authority => None,
            None => Some(RegistryLogin::Password(
                credentials.required("username")?.into(),
                credentials.required("password")?.into(),
            )),
        };
        let client = client.map_err(|error| http::unreachable(PEER, error))?;
        Ok(Self {
            client,
            base,
            login,
            cache: Mutex::default(),
        })
    }

    /// `None` only if the registry itself says that there is no such schema.
    #[tracing::instrument(name = "registry", skip(self), fields(otel.kind = "client", %id))]
    pub async fn schema(&self, id: &SchemaId) -> Result<Option<SchemaSource>, ControlError> {
        if let Some(source) = lock(&self.cache).schemas.get(id) {
            return Ok(Some(source.clone()));
        }
        let Some(path) = path_of(id) else {
            return Ok(None);
        };
        let Some(root) = self.entry(id, &path).await? else {
            return Ok(None);
        };
        let references = self.references(id, root.references).await?;
        let source = SchemaSource {
            format: root.format,
            text: root.text,
            references,
            tags: Default::default(),
        };

        let bytes = source.text.len()
            + source
                .references
                .iter()
                .map(|it| it.text.len())
                .sum::<usize>();
        let mut cache = lock(&self.cache);
        if cache.bytes + bytes > MAX_CACHE_BYTES {
            *cache = Cache::default();
        }
        cache.bytes += bytes;
        cache.schemas.insert(*id, source.clone());
        Ok(Some(source))
    }

    /// Follows links depth first, so that each schema comes after those it needs.
    async fn references(
        &self,
        id: &SchemaId,
        links: Vec<Link>,
    ) -> Result<Vec<SchemaReference>, ControlError> {
        let (mut ordered, mut met, mut bytes) = (Vec::new(), HashSet::new(), 0);
        let mut stack = vec![(None, links.into_iter())];
        while let Some((_, links)) = stack.last_mut() {
            let Some(link) = links.next() else {
                ordered.extend(stack.pop().and_then(|(finished, _)| finished));
                continue;
            };
            if !met.insert(link.clone()) {
                continue;
            }
            let entry = self.entry(id, &link.path).await?.ok_or_else(|| {
                ControlError::Unavailable(format!(
                    "schema {id} refers to {:?}, which {PEER} does not have",
                    link.name
                ))
            })?;
            bytes += entry.text.len();
            if met.len() > MAX_REFERENCES || bytes > MAX_SCHEMA_BYTES {
                let size = MAX_SCHEMA_BYTES >> 20;
                return Err(ControlError::Invalid(format!(
                    "schema {id} has more than {MAX_REFERENCES} references or {size} MiB of them"
                )));
            }
            stack.push((
                Some(SchemaReference {
                    name: link.name,
                    text: entry.text,
                }),
                entry.references.into_iter(),
            ));
        }
        Ok(ordered)
    }

    async fn entry(&self, id: &SchemaId, path: &[String]) -> Result<Option<Entry>, ControlError> {
        match id {
            SchemaId::Id(_) | SchemaId::Guid(_) => confluent::entry(self, path).await,
            SchemaId::ApicurioGlobal(_) | SchemaId::ApicurioContent(_) => {
                apicurio::entry(self, path).await
            }
        }
    }

    async fn get(
        &self,
        path: &[String],
        query: &[(&str, &str)],
    ) -> Result<Option<Answer>, ControlError> {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        let mut headers = HeaderMap::new();
        telemetry::inject_context(&mut headers);
        let request = self.client.get(url).query(query).headers(headers);
        let request = match &self.login {
            Some(RegistryLogin::Password(username, password)) => {
                request.basic_auth(username, Some(password.expose()))
            }
            Some(RegistryLogin::Token(token)) => request.bearer_auth(token.expose()),
            None => request,
        };
        let response = request
            .send()
            .await
            .map_err(|error| http::unreachable(PEER, error))?;
        let (status, headers) = (response.status(), response.headers().clone());
        let body = http::body(PEER, response, MAX_SCHEMA_BYTES).await?;
        let cure = match status {
            _ if status.is_success() => return Ok(Some(Answer { headers, body })),
            StatusCode::NOT_FOUND if says_no_such_schema(&body) => return Ok(None),
            StatusCode::NOT_FOUND => ": check that its URL is the base of its API",
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => ": check its credentials",
            _ => "",
        };
        Err(ControlError::Unavailable(format!(
            "{PEER} answered {status}{cure}"
        )))
    }
}

/// `None` for an ID that no registry can have given out, such as the first bytes of a number.
fn path_of(id: &SchemaId) -> Option<Vec<String>> {
    let positive = |number: i64| (number > 0).then(|| number.to_string());
    let (collection, kind, name) = match *id {
        SchemaId::Id(id) => ("schemas", "ids", positive(i32::try_from(id).ok()?.into())?),
        SchemaId::Guid(_) => (
            "schemas",
            "guids",
            id.to_string().strip_prefix("guid-")?.into(),
        ),
        SchemaId::ApicurioGlobal(id) => ("ids", "globalIds", positive(id.try_into().ok()?)?),
        SchemaId::ApicurioContent(id) => ("ids", "contentIds", positive(id.try_into().ok()?)?),
    };
    Some(vec![collection.into(), kind.into(), name])
}

/// A wrong URL gives 404 too. Taking that for "no such schema" would let records pass unread.
fn says_no_such_schema(body: &[u8]) -> bool {
    let error: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
    let names_a_thing = |name: &str| {
        name.strip_suffix("NotFoundException")
            .is_some_and(|it| !it.is_empty())
    };
    error["error_code"]
        .as_u64()
        .is_some_and(|code| code / 100 == 404)
        || error["name"].as_str().is_some_and(names_a_thing)
}

#[cfg(test)]
mod tests;
