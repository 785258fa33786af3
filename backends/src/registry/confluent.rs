//! Confluent's REST API, which Karapace, Redpanda and Apicurio also serve.

use reqwest::StatusCode;
use serde::Deserialize;
use topicveil_api::ControlError;

use super::api::{Answer, Api};
use super::entry::{Entry, Link, Tags, format_named};
use super::{Effort, PEER};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Registered {
    schema: String,
    schema_type: Option<String>,
    /// With its context, as in `:.shop:orders-value`.
    subject: Option<String>,
    references: Option<Vec<Reference>>,
    metadata: Option<Metadata>,
}

#[derive(Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

#[derive(Deserialize)]
struct Metadata {
    tags: Option<Tags>,
}

#[derive(Deserialize)]
struct Placement {
    context: String,
}

/// The registry tries the subject in each context, and then the ID alone in the default one.
pub(super) async fn by_id(
    api: &Api,
    id: u32,
    subject: Option<&str>,
    effort: Effort,
) -> Result<Option<Entry>, ControlError> {
    let path = ["schemas", "ids", &id.to_string()];
    let query = subject.map(|subject| ("subject", subject));
    let answer = api.get(&path, query.as_slice()).await?;
    if let Some(registered) = answer.json::<Registered>()? {
        let names = subject.zip(registered.subject.as_deref());
        let is_fallback = names.is_some_and(|(asked, given)| split(asked).1 != split(given).1);
        return registered.entry(is_fallback).map(Some);
    }
    // Within a context there is no such fallback, and other naming strategies need it.
    let is_in_context = api.base.path().contains("/contexts/");
    if subject.is_some()
        && (effort == Effort::Full || is_in_context)
        && let Some(registered) = api.get(&path, &[]).await?.json::<Registered>()?
    {
        return registered.entry(true).map(Some);
    }
    check_rights(api, &answer).await.map(|()| None)
}

pub(super) async fn by_guid(api: &Api, guid: &str) -> Result<Option<Entry>, ControlError> {
    let answer = api.get(&["schemas", "guids", guid], &[]).await?;
    if answer.lacks_route() {
        // A registry from before GUIDs has given out none. Its other routes tell it from a wrong URL.
        let probe = api.get(&["schemas", "ids", "2147483647"], &[]).await?;
        return probe.json::<Registered>().map(|_| None);
    }
    let Some(mut registered) = answer.json::<Registered>()? else {
        return check_rights(api, &answer).await.map(|()| None);
    };
    // The answer has no subject, and references are relative to the schema's context.
    if registered.references.iter().flatten().next().is_some() {
        let answer = api.get(&["schemas", "guids", guid, "ids"], &[]).await?;
        if !answer.lacks_route() && !api.base.path().contains("/contexts/") {
            let placements: Vec<Placement> = answer.json()?.unwrap_or_default();
            registered.subject = placements.first().map(|it| format!(":{}:", it.context));
        }
    }
    registered.entry(false).map(Some)
}

pub(super) async fn by_link(api: &Api, path: &[String]) -> Result<Option<Entry>, ControlError> {
    // Records outlive a soft-deleted version of their schema's references.
    let answer = api.get(path, &[("deleted", "true")]).await?;
    let registered = answer.json::<Registered>()?;
    registered.map(|it| it.entry(false)).transpose()
}

/// Karapace says "Schema not found" of a schema that the login may not read. That word holds only
/// for a login with rights to every subject, which alone is told that a version is malformed.
async fn check_rights(api: &Api, absent: &Answer) -> Result<(), ControlError> {
    if api.login.is_none() || absent.error()["message"] != "Schema not found" {
        return Ok(());
    }
    let probe = api.get(&["subjects", "*", "versions", "-2"], &[]).await?;
    match probe.status {
        StatusCode::UNPROCESSABLE_ENTITY => Ok(()),
        status if status.is_server_error() => probe.found().map(drop),
        _ => Err(ControlError::Unavailable(format!(
            "{PEER} may be hiding a schema from this login: give it Read on every subject, `Subject:.*`"
        ))),
    }
}

impl Registered {
    fn entry(self, is_fallback: bool) -> Result<Entry, ControlError> {
        let context = self.subject.as_deref().map_or("", |it| split(it).0);
        let link = |reference: Reference| {
            let subject = match split(&reference.subject) {
                ("", name) => format!("{context}{name}"),
                _ => reference.subject,
            };
            let version = reference.version.to_string();
            Link {
                name: reference.name,
                path: vec!["subjects".into(), subject, "versions".into(), version],
            }
        };
        Ok(Entry {
            format: format_named(self.schema_type.as_deref().unwrap_or("AVRO"))?,
            references: self.references.into_iter().flatten().map(link).collect(),
            text: self.schema,
            tags: self.metadata.and_then(|it| it.tags).unwrap_or_default(),
            is_fallback,
        })
    }
}

/// A subject's context with its colons, empty for the default one, and the rest.
fn split(subject: &str) -> (&str, &str) {
    match subject.strip_prefix(":.").and_then(|it| it.split_once(':')) {
        Some(("", name)) => ("", name),
        Some((_, name)) => subject.split_at(subject.len() - name.len()),
        None => ("", subject),
    }
}
