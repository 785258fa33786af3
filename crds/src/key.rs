use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use topicveil_rules::{
    KeyUse, SpecError, covers_account, is_account, parse_period, parse_retention,
};

use crate::is_default;
use crate::k8s::Condition;

/// At either of these, `rotateEvery` makes no more: the status lists each generation, and it and
/// its copy must stay well under Kubernetes' limit of 1 MiB.
const MAX_LIVE_GENERATIONS: usize = 5_000;
const MAX_GENERATIONS: usize = 20_000;
const YEAR: Duration = Duration::from_secs(365 * 86_400);
/// Linux's limit.
const MAX_SOCKET_BYTES: usize = 107;

/// How a key's generations are made and kept.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[cfg_attr(feature = "kube", derive(kube::CustomResource))]
#[cfg_attr(
    feature = "kube",
    kube(group = "topicveil.dev", version = "v1alpha1", kind = "EncryptionKey")
)]
#[cfg_attr(
    feature = "kube",
    kube(category = "topicveil", status = "KeyStatus", derive = "PartialEq")
)]
#[cfg_attr(
    feature = "kube",
    kube(
        doc = "A key for `encrypt` rules. Its material is kept in Secrets in the operator's namespace, which outlive this resource and the Helm release."
    )
)]
#[cfg_attr(
    feature = "kube",
    kube(
        printcolumn = r#"{"name":"Deterministic","type":"boolean","jsonPath":".spec.deterministic"}"#
    )
)]
#[cfg_attr(
    feature = "kube",
    kube(
        printcolumn = r#"{"name":"Generation","type":"string","jsonPath":".status.currentGeneration"}"#
    )
)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct EncryptionKeySpec {
    /// Equal values give equal ciphertext, so joins and compaction work. Its writers can decrypt,
    /// so they need a grant. Only such a key may encrypt a record key. It cannot be changed later.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deterministic: bool,
    /// Wrap each generation with a key of HashiCorp Vault's transit engine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vault: Option<Vault>,
    /// Wrap each generation with a key of AWS KMS.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub aws_kms: Option<AwsKms>,
    /// Wrap each generation through a Kubernetes KMS v2 plugin that runs beside the operator.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plugin: Option<Plugin>,
    /// Make a new generation this often, such as `30d`. Earlier ones go on opening what they wrote.
    /// It stops at 5,000 generations, or 20,000 with those that are destroyed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rotate_every: Option<String>,
    /// Destroy a generation this long after it was replaced, such as `400d`. Nothing that it
    /// encrypted can be read again, in any copy or backup.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub destroy_after: Option<String>,
    /// Keep a secret for each person, so that one can be erased. Rules that use the key must then
    /// name a `subject`. With `--keyring`, the secrets are kept beside that file instead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subjects: Option<Subjects>,
    /// Service accounts that may use the key in a rule, as `namespace/name`. The name may be a glob.
    /// Omitted: any, but none for pseudonyms, since whoever makes those can test guesses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub writers: Option<Vec<String>>,
}

/// Where people's secrets are kept.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Subjects {
    /// A PostgreSQL database in which the operator may create tables.
    pub postgres: Postgres,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Postgres {
    /// A Secret in the operator's namespace with a `uri`, or with `host`, `port`, `dbname`,
    /// `username` and `password`. It may also hold a `ca.crt`.
    pub credentials_secret: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Vault {
    /// Such as `https://vault.vault.svc:8200`.
    pub address: String,
    /// The key's name in the transit engine.
    pub transit_key: String,
    /// The Vault namespace of the transit engine and of the login, such as `admin/payments`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// Where the transit engine is mounted. Default: `transit`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mount: Option<String>,
    /// The role for Kubernetes auth. Default: `topicveil`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub role: Option<String>,
    /// Where Kubernetes auth is mounted. Default: `kubernetes`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub auth_mount: Option<String>,
    /// A Secret in the operator's namespace with a `token`, used instead of Kubernetes auth, or a
    /// `ca.crt` to trust, or both.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credentials_secret: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AwsKms {
    /// The ID, ARN or alias of a symmetric key.
    pub key_id: String,
    /// Such as `eu-west-1`.
    pub region: String,
    /// Another URL than the region's, such as a VPC endpoint.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<String>,
    /// A Secret in the operator's namespace with `accessKeyId` and `secretAccessKey`. Omitted:
    /// AWS's usual sources, such as the service account's IAM role.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credentials_secret: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Plugin {
    /// The path of the plugin's Unix socket in the operator's container, such as `/kms/plugin.sock`.
    pub socket: String,
}

/// Whichever KMS a key names. Stored generations hold this too, so its shape is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum KmsSpec {
    Vault(Vault),
    AwsKms(AwsKms),
    Plugin(Plugin),
}

impl KmsSpec {
    pub fn credentials_secret(&self) -> Option<&str> {
        match self {
            Self::Vault(vault) => vault.credentials_secret.as_deref(),
            Self::AwsKms(aws) => aws.credentials_secret.as_deref(),
            Self::Plugin(_) => None,
        }
    }
}

impl EncryptionKeySpec {
    pub fn kms(&self) -> Option<KmsSpec> {
        self.vault
            .clone()
            .map(KmsSpec::Vault)
            .or(self.aws_kms.clone().map(KmsSpec::AwsKms))
            .or(self.plugin.clone().map(KmsSpec::Plugin))
    }

    /// How many more generations `rotateEvery` will make for a key in this state.
    pub fn rotations_left(&self, status: &KeyStatus) -> usize {
        let live = status.generations.len();
        let all = live + status.destroyed.len() + status.lost.len();
        let periods = self.retention().zip(self.rotation());
        let kept = periods.map(|(kept, each)| kept.as_secs() / each.as_secs());
        let room = match MAX_LIVE_GENERATIONS.saturating_sub(live) {
            // `destroyAfter` makes room as fast as it is taken.
            1.. if kept.is_some_and(|it| it + 2 < MAX_LIVE_GENERATIONS as u64) => usize::MAX,
            room => room,
        };
        room.min(MAX_GENERATIONS.saturating_sub(all))
    }

    /// Why `rotateEvery` has stopped, or will within a year.
    pub fn rotation_warning(&self, status: &KeyStatus) -> Option<String> {
        let left = self.rotations_left(status);
        let lasts = self.rotation()?.checked_mul(left.try_into().ok()?)?;
        let limit = format!(
            "a key has room for {MAX_LIVE_GENERATIONS} generations, and {MAX_GENERATIONS} with those that are destroyed"
        );
        let days = lasts.as_secs().div_ceil(86_400);
        (lasts < YEAR).then(|| match left {
            0 => format!(
                "it has stopped, since {limit}: destroy some, or move the rules to a new key"
            ),
            _ => format!("it will stop within {days}d, since {limit}: rotate less often"),
        })
    }

    /// What to tell whoever applies this spec, in place of `old` if there is one.
    pub fn warnings(&self, old: Option<&Self>) -> Vec<SpecError> {
        let too_often = self.rotation_warning(&KeyStatus::default());
        let gains_kms = self.kms().is_some() && old.is_some_and(|it| it.kms().is_none());
        let exposed = (gains_kms && self.deterministic).then_some(Self::WAS_IN_CLEAR);
        let too_often = too_often.map(|it| SpecError::new("rotateEvery", it));
        let exposed = exposed.map(|it| SpecError::new("deterministic", it));
        too_often.into_iter().chain(exposed).collect()
    }

    /// Of a deterministic key that has been given a KMS.
    pub const WAS_IN_CLEAR: &str = "a deterministic key cannot rotate, so earlier backups and exports still hold in clear what it writes with: expire those, or `topicveil migrate` to a new key";

    pub fn rotation(&self) -> Option<Duration> {
        parse_period(self.rotate_every.as_ref()?).ok()
    }

    pub fn retention(&self) -> Option<Duration> {
        parse_retention(self.destroy_after.as_ref()?).ok()
    }

    /// Whether `writers` lets this service account use the key in a rule.
    pub fn admits(&self, namespace: &str, service_account: &str) -> bool {
        (self.writers.as_ref()).is_none_or(|it| covers_account(it, namespace, service_account))
    }

    /// Why nobody can use the key so, after the words "the EncryptionKey NAME". A keyring needs
    /// neither a store nor `writers` declared.
    pub fn misuse(&self, usage: KeyUse, is_in_cluster: bool) -> Option<&'static str> {
        Some(match usage {
            KeyUse::Encryption if self.subjects.is_some() => {
                "has `subjects`, and nobody could be erased from what it encrypts without a `subject`: give the rule one, or name another key"
            }
            KeyUse::Subjects if self.deterministic => {
                "is deterministic, so it has no key for each person: name another key"
            }
            KeyUse::Subjects if is_in_cluster && self.subjects.is_none() => {
                "has no `subjects`: give it a store for people's secrets"
            }
            KeyUse::Pseudonyms if !self.deterministic => {
                "may rotate, which would change every pseudonym: name a key with `deterministic: true`"
            }
            KeyUse::Pseudonyms if is_in_cluster && self.writers.is_none() => {
                "has no `writers`, and whoever makes pseudonyms can test guesses: list who may"
            }
            _ => return None,
        })
    }

    pub fn check(&self) -> Result<(), SpecError> {
        if self.subjects.is_some() && self.deterministic {
            return Err(SpecError::new(
                "subjects",
                "a deterministic key is the same for everyone: remove this, or `deterministic`",
            ));
        }
        if let Some(entry) = self.writers.iter().flatten().find(|it| !is_account(it)) {
            let problem = format!("write {entry:?} as namespace/name");
            return Err(SpecError::new("writers", problem));
        }
        if self.vault.is_some() && self.aws_kms.is_some() {
            return Err(SpecError::new(
                "awsKms",
                "give `vault` or `awsKms`, not both",
            ));
        }
        if let Some(Plugin { socket }) = &self.plugin {
            if self.vault.is_some() || self.aws_kms.is_some() {
                let problem = "give only one of `vault`, `awsKms` and `plugin`";
                return Err(SpecError::new("plugin", problem));
            }
            let path = socket.strip_prefix("unix://").unwrap_or(socket);
            if !path.starts_with('/') || path.len() > MAX_SOCKET_BYTES {
                let problem = format!("give an absolute path of at most {MAX_SOCKET_BYTES} bytes");
                return Err(SpecError::new("plugin.socket", problem));
            }
        }
        let namespace = self.vault.as_ref().and_then(|it| it.namespace.as_ref());
        if namespace.is_some_and(|it| it.is_empty() || !it.bytes().all(|it| it.is_ascii_graphic()))
        {
            let problem = "give a path such as admin/payments, or leave it out";
            return Err(SpecError::new("vault.namespace", problem));
        }
        let urls = [
            ("vault.address", self.vault.as_ref().map(|it| &it.address)),
            (
                "awsKms.endpoint",
                self.aws_kms.as_ref().and_then(|it| it.endpoint.as_ref()),
            ),
        ];
        for (path, url) in urls {
            if url.is_some_and(|url| !matches!(url.split_once("://"), Some(("http" | "https", _))))
            {
                return Err(SpecError::new(path, "start it with https:// or http://"));
            }
        }
        for (path, period) in [
            (
                "rotateEvery",
                self.rotate_every.as_deref().map(parse_period),
            ),
            (
                "destroyAfter",
                self.destroy_after.as_deref().map(parse_retention),
            ),
        ] {
            match period {
                Some(Err(problem)) => return Err(SpecError::new(path, problem)),
                Some(_) if self.deterministic => {
                    return Err(SpecError::new(
                        path,
                        "a deterministic key never rotates: remove this",
                    ));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// The key's generations. No key material is ever shown here.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct KeyStatus {
    /// `Ready` says whether the key's material is stored and can be read. `Exported` is false
    /// while some generation is in no export as it is now wrapped. `WithinLimits` is false if
    /// `rotateEvery` has stopped or soon will, and `AlwaysWrapped` if a deterministic key got its
    /// KMS late.
    pub conditions: Vec<Condition>,

    /// ID of the generation that writers use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current_generation: Option<String>,

    /// IDs of all generations, oldest first. One whose Secret is missing is an error, and is never
    /// made again.
    pub generations: Vec<String>,
    /// By ID: when writers stopped using each of the others or, if it was imported, when it arrived.
    /// `destroyAfter` counts from then.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub retired: BTreeMap<String, String>,
    /// IDs of the generations that have been destroyed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub destroyed: Vec<String>,
    /// IDs of the generations that have been declared lost. One whose material turns up is in
    /// `generations` again.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lost: Vec<String>,
    /// When `topicveil keys export` last included this key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_export: Option<String>,
    /// When the last `topicveil keys rewrap` that has been carried out was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_rewrap: Option<String>,
    /// Set once the key has had a store of people's secrets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subjects: Option<SubjectsStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SubjectsStatus {
    /// Tells the store from any other. An empty or a different database is an error, and is never
    /// taken in its place.
    pub store: String,
    /// IDs of the generations that wrap no person's secret and never will. Only these can be destroyed.
    pub released: Vec<String>,
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn spec(fields: Value) -> EncryptionKeySpec {
        serde_json::from_value(fields).unwrap()
    }

    #[test]
    fn a_key_warns_of_a_rotation_that_cannot_last_and_of_a_late_kms() {
        for (fields, count) in [
            (json!({"rotateEvery": "3m"}), 1),
            (json!({"rotateEvery": "1h"}), 1),
            (json!({"rotateEvery": "1h", "destroyAfter": "30d"}), 0),
            (json!({"rotateEvery": "3m", "destroyAfter": "1d"}), 1),
            (json!({"rotateEvery": "36500d"}), 0),
        ] {
            assert_eq!(spec(fields.clone()).warnings(None).len(), count, "{fields}");
        }
        let plain = spec(json!({"deterministic": true}));
        let wrapped = spec(json!({"deterministic": true, "plugin": {"socket": "/s"}}));
        let counts = [None, Some(&wrapped), Some(&plain)].map(|old| wrapped.warnings(old).len());
        assert_eq!(counts, [0, 0, 1]);
    }

    #[test]
    fn the_status_of_a_key_at_its_limits_fits_in_a_config_map() {
        let ids = |count| Vec::from_iter((0..count).map(|it| format!("{it:016x}")));
        let at = "2026-01-01T00:00:00.123456789Z";
        let status = KeyStatus {
            generations: ids(MAX_LIVE_GENERATIONS),
            retired: (ids(MAX_LIVE_GENERATIONS)
                .into_iter()
                .map(|id| (id, at.into())))
            .collect(),
            destroyed: ids(MAX_GENERATIONS - MAX_LIVE_GENERATIONS),
            ..KeyStatus::default()
        };
        assert!(json!(status).to_string().len() < 700 << 10);
    }
}
