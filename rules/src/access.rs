use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::choice::choice;
use crate::glob::check_topic_globs;
use crate::person::{check_group, check_user};
use crate::{SpecError, glob_matches, is_default};

/// Who may decrypt what.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AccessPolicySpec {
    /// Topics that the grants cover, as globs with `*` and `?`. Omitted: all topics.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub topics: Vec<String>,

    /// Workloads and people, and the keys with which their sidecars or the data service decrypt.
    #[serde(default)]
    pub grants: Vec<Grant>,
    /// What a sidecar gives a reader that has no grant: `ciphertext` (default), `mask` (an empty
    /// value in place of each envelope) or `deny` (TOPIC_AUTHORIZATION_FAILED). The strictest
    /// policy of a topic wins.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ungranted: Ungranted,
}

choice!(Ungranted { Ciphertext => "ciphertext", Mask => "mask", Deny => "deny", });

pub fn is_purpose(text: &str) -> bool {
    text.len() <= 63 && is_name(text, "_")
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(
    rename_all = "camelCase",
    deny_unknown_fields,
    try_from = "WrittenGrant"
)]
#[schemars(!try_from)]
pub struct Grant {
    /// Service accounts as `namespace/name`. The name may be a glob, as in `shop/*`.
    #[serde(default)]
    #[schemars(skip_serializing_if = "Vec::is_empty")]
    pub service_accounts: Vec<String>,
    /// People who use the data service, by their exact user names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub users: Vec<String>,
    /// Likewise by the exact names of their groups. No service account is in one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,

    /// Names of EncryptionKeys. A grant that only admits or gives roles needs none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keys: Vec<String>,
    /// The grant holds only for pods whose `topicveil.dev/purpose` is one of these, and for
    /// callers of the data service that give one. Omitted: for any purpose.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub purposes: Vec<String>,
    /// Names that a rule's `when` finds in `workload.roles`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub roles: Vec<String>,

    /// Also open values that were encrypted under another field name. Without it, ciphertext
    /// pasted into some other field is not echoed back in clear.
    #[serde(default, skip_serializing_if = "is_default")]
    pub any_field: bool,

    /// The `application.id` of each Kafka Streams application that these workloads run. Values in
    /// its internal topics are encrypted whole with the first of `keys`, whatever `topics` says.
    /// Record keys there are encrypted with the first of `keys` that is deterministic, if any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub streams_applications: Vec<String>,
}

/// Tells a list that is omitted from one that has been emptied, which is a way to revoke.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
struct WrittenGrant {
    service_accounts: Option<Vec<String>>,
    users: Option<Vec<String>>,
    groups: Option<Vec<String>>,
    keys: Vec<String>,
    purposes: Vec<String>,
    roles: Vec<String>,
    any_field: bool,
    streams_applications: Vec<String>,
}

impl TryFrom<WrittenGrant> for Grant {
    type Error = &'static str;

    fn try_from(written: WrittenGrant) -> Result<Self, Self::Error> {
        if let (None, None, None) = (&written.service_accounts, &written.users, &written.groups) {
            return Err("a grant must name somebody: give `serviceAccounts`, `users` or `groups`");
        }
        Ok(Self {
            service_accounts: written.service_accounts.unwrap_or_default(),
            users: written.users.unwrap_or_default(),
            groups: written.groups.unwrap_or_default(),
            keys: written.keys,
            purposes: written.purposes,
            roles: written.roles,
            any_field: written.any_field,
            streams_applications: written.streams_applications,
        })
    }
}

impl Grant {
    pub fn covers(&self, namespace: &str, service_account: &str) -> bool {
        covers_account(&self.service_accounts, namespace, service_account)
    }

    pub fn covers_person(&self, user: &str, groups: &[String]) -> bool {
        self.users.iter().any(|it| it == user) || self.groups.iter().any(|it| groups.contains(it))
    }

    /// The field that is wrong, and why.
    fn check_people(&self) -> Result<(), (&'static str, String)> {
        let check = |field, names: &[String], check_name: fn(&str) -> Result<(), String>| {
            let checked = names.iter().try_for_each(|name| match name.contains('*') {
                true => Err(format!(
                    "{name:?} is no wildcard here: write each name in full"
                )),
                false => check_name(name),
            });
            checked.map_err(|problem| (field, problem))
        };
        check("users", &self.users, check_user)?;
        check("groups", &self.groups, check_group)
    }
}

/// Whether one of these `namespace/name` entries, whose names are globs, is this service account.
pub fn covers_account(entries: &[String], namespace: &str, service_account: &str) -> bool {
    let mut entries = entries.iter().filter_map(|entry| entry.split_once('/'));
    entries.any(|(granted, name)| granted == namespace && glob_matches(name, service_account))
}

pub fn is_account(entry: &str) -> bool {
    entry
        .split_once('/')
        .is_some_and(|(namespace, name)| is_name(namespace, "") && is_name(name, "*?"))
}

impl AccessPolicySpec {
    pub fn check(&self) -> Result<(), SpecError> {
        check_topic_globs(&self.topics)?;
        for (index, grant) in self.grants.iter().enumerate() {
            let refuse = |field: &str, problem: String| {
                Err(SpecError::new(format!("grants[{index}].{field}"), problem))
            };
            if let Err((field, problem)) = grant.check_people() {
                return refuse(field, problem);
            }
            if let Some(purpose) = grant.purposes.iter().find(|it| !is_purpose(it)) {
                return refuse(
                    "purposes",
                    format!(
                        "write {purpose:?} in up to 63 lower-case letters, digits, `-`, `_` and `.`"
                    ),
                );
            }
            if let Some(id) = grant
                .streams_applications
                .iter()
                .find(|it| !is_application_id(it))
            {
                return refuse(
                    "streamsApplications",
                    format!(
                        "{id:?} is no `application.id`: write each in full, without wildcards, in up to {MAX_APPLICATION_ID} letters, digits, `.`, `_` and `-`"
                    ),
                );
            }
            if !grant.streams_applications.is_empty()
                && !grant.keys.first().is_some_and(|key| is_name(key, ""))
            {
                return refuse(
                    "keys",
                    "`streamsApplications` encrypts with the first key: name one outright, such as `default`".into(),
                );
            }
            if grant.keys.is_empty()
                && grant.roles.is_empty()
                && grant.purposes.is_empty()
                && self.ungranted != Ungranted::Deny
            {
                return refuse("keys", "list at least one key, such as `default`".into());
            }
            if let Some(key) = grant.keys.iter().find(|key| !is_name(key, "")) {
                return refuse(
                    "keys",
                    format!("{key:?} is not the name of an EncryptionKey"),
                );
            }
            if let Some(entry) = grant
                .service_accounts
                .iter()
                .find(|entry| !is_account(entry))
            {
                return refuse(
                    "serviceAccounts",
                    format!("write {entry:?} as namespace/name, or a person under `users`"),
                );
            }
        }
        Ok(())
    }
}

/// What is left of a topic name's 249 characters beside the shortest changelog's `-s-changelog`.
const MAX_APPLICATION_ID: usize = 237;

fn is_application_id(text: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    (1..=MAX_APPLICATION_ID).contains(&text.len()) && text.chars().all(allowed)
}

fn is_name(text: &str, wildcards: &str) -> bool {
    let allowed = |c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.') || wildcards.contains(c);
    !text.is_empty() && text.chars().all(allowed)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grant(service_account: &str) -> Grant {
        Grant {
            service_accounts: vec![service_account.into()],
            keys: vec!["default".into()],
            ..Default::default()
        }
    }

    #[test]
    fn a_grant_never_reaches_past_its_namespace() {
        assert!(grant("shop/*").covers("shop", "billing"));
        assert!(!grant("shop/*").covers("shop-2", "billing"));
        assert!(!grant("shop/billing").covers("shop", "billing-2"));
    }

    #[test]
    fn a_streams_application_needs_a_legal_id_and_a_first_key_that_is_named() {
        let refused_at = |id: &str, keys: &[&str]| {
            let grant = Grant {
                streams_applications: vec![id.into()],
                keys: keys.iter().map(|it| (*it).into()).collect(),
                roles: vec!["joiner".into()],
                ..grant("shop/app")
            };
            let spec = AccessPolicySpec {
                grants: vec![grant],
                ..Default::default()
            };
            spec.check().err().map(|error| error.path)
        };
        assert_eq!(refused_at("Orders_eu-1.2", &["default"]), None);
        for id in ["", "orders-*", "a,b", &"a".repeat(238)] {
            let path = refused_at(id, &["default"]);
            assert_eq!(path.unwrap(), "grants[0].streamsApplications");
        }
        for keys in [&[][..], &["*"]] {
            assert_eq!(refused_at("orders", keys).unwrap(), "grants[0].keys");
        }
    }

    #[test]
    fn people_and_service_accounts_do_not_share_names() {
        let people = |user: &str, group: &str| Grant {
            service_accounts: Vec::new(),
            users: vec![user.into()],
            groups: vec![group.into()],
            ..grant("")
        };
        assert!(!people("shop/billing", "shop/billing").covers("shop", "billing"));
        assert!(!grant("shop/*").covers_person("shop/billing", &["shop/*".into()]));
        assert!(people("ann", "hr").covers_person("ann", &[]));
        assert!(people("ann", "hr").covers_person("bob", &["hr".into()]));
        assert!(!people("ann", "hr").covers_person("hr", &["ann".into()]));
        assert!(!people("ann", "hr").covers_person("Ann", &[]));
        for (user, group, field) in [
            ("system:serviceaccount:shop:billing", "hr", Some("users")),
            ("*@example.com", "hr", Some("users")),
            ("", "hr", Some("users")),
            ("ann", "system:serviceaccounts:shop", Some("groups")),
            ("ann", "hr ", Some("groups")),
            ("https://idp.example#Ann Lee", "system:authenticated", None),
        ] {
            let spec = AccessPolicySpec {
                grants: vec![people(user, group)],
                ..Default::default()
            };
            let path = spec.check().err().map(|it| it.path);
            assert_eq!(path, field.map(|it| format!("grants[0].{it}")), "{user}");
        }
    }

    #[test]
    fn a_service_account_without_its_namespace_is_refused() {
        for entry in ["billing", "*/billing", "system:serviceaccount:shop:billing"] {
            let spec = AccessPolicySpec {
                grants: vec![grant(entry)],
                ..Default::default()
            };
            assert_eq!(spec.check().unwrap_err().path, "grants[0].serviceAccounts");
        }
    }
}
