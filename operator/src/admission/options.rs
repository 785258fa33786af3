use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use topicveil_rules::KafkaConnectionSpec;
use topicveil_rules::pod::{Capture, ENFORCE_LABEL};

/// The chart's values that concern admission.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Options {
    pub enforce: Enforce,
    /// For pods where neither they nor their namespace decide.
    pub capture: Capture,
    /// The sidecar's `resources`.
    pub resources: Value,
    pub default_connection: Option<KafkaConnectionSpec>,
}

/// The webhooks' selectors in the chart say the same as [`Enforce::covers`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Enforce {
    pub all_namespaces: bool,
    pub except_namespaces: Vec<String>,
    /// `namespace/name` or `namespace/*`.
    pub exempt_service_accounts: Vec<String>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            enforce: Enforce::default(),
            capture: Capture::default(),
            resources: json!({
                "requests": {"cpu": "50m", "memory": "64Mi"},
                "limits": {"cpu": "1", "memory": "256Mi"},
            }),
            default_connection: None,
        }
    }
}

impl Enforce {
    /// Never the operator's namespace, or the operator could not come back without itself.
    pub fn covers(
        &self,
        operator_namespace: &str,
        namespace: &str,
        labels: &BTreeMap<String, String>,
    ) -> bool {
        let label = labels.get(ENFORCE_LABEL).map(String::as_str);
        let excepted = self.except_namespaces.iter().any(|it| it == namespace);
        namespace != operator_namespace
            && (matches!(label, Some("true" | "True" | "TRUE")) || self.all_namespaces && !excepted)
    }

    pub fn exempts(&self, namespace: &str, service_account: &str) -> bool {
        let mut accounts = self
            .exempt_service_accounts
            .iter()
            .filter_map(|it| it.split_once('/'));
        accounts.any(|(home, name)| home == namespace && ["*", service_account].contains(&name))
    }
}
