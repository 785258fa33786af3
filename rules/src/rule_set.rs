use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::choice::choice;
use crate::glob::check_topic_globs;
use crate::{Action, KeyUse, Processor, Rule, SpecError, is_default};

/// Declares a spec with the fields that PiiRule and ClusterPiiRule share. `serde(flatten)` would
/// do, but it cannot refuse unknown fields or say on which line they are.
#[doc(hidden)]
#[macro_export]
macro_rules! rule_set_spec {
    ($(#[$attribute:meta])* pub struct $name:ident { $($extra:tt)* }) => {
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        $(#[$attribute])*
        pub struct $name {
            $($extra)*

            /// Topics that the rules cover, as globs with `*` and `?`. Omitted: all topics.
            #[serde(default, skip_serializing_if = "Vec::is_empty")]
            pub topics: Vec<String>,

            /// Report what the rules would do, and change or refuse nothing.
            #[serde(default, skip_serializing_if = "is_default")]
            pub dry_run: bool,

            /// What to do with a record whose fields a rule needs but cannot read: `report`,
            /// `block` or `quarantine`. Default: `report` if the rules only report, else `block`.
            #[serde(default, skip_serializing_if = "Option::is_none")]
            pub on_unreadable: Option<OnUnreadable>,

            /// The EncryptionKey of quarantined records, which `quarantine` requires. Readers with
            /// no grant for it are not given those records.
            #[serde(default, skip_serializing_if = "Option::is_none")]
            pub quarantine_key: Option<String>,

            /// Every rule is matched against the original value. `block` wins over everything;
            /// otherwise masks are applied first, then encryption.
            #[serde(default)]
            pub rules: Vec<Rule>,
            /// Your own code, run on each record's value. Writers run in order, readers in reverse.
            #[serde(default, skip_serializing_if = "Vec::is_empty")]
            pub processors: Vec<Processor>,
        }
    };
}

rule_set_spec! {
    /// Which fields hold PII, and what to do about them.
    pub struct PiiRuleSpec {}
}

choice!(OnUnreadable { Report => "report", Block => "block", Quarantine => "quarantine", });

impl PiiRuleSpec {
    /// `onUnreadable`, or its default for these rules. `dryRun` is not considered.
    pub fn unreadable_action(&self) -> OnUnreadable {
        let acts = self.rules.iter().any(|rule| rule.action != Action::Report);
        self.on_unreadable.unwrap_or(if acts {
            OnUnreadable::Block
        } else {
            OnUnreadable::Report
        })
    }

    /// Whether a rule or `onUnreadable` says `quarantine`. `dryRun` is not considered.
    pub fn quarantines(&self) -> bool {
        self.on_unreadable == Some(OnUnreadable::Quarantine)
            || self.rules.iter().any(|it| it.action == Action::Quarantine)
    }

    /// Every EncryptionKey that the rules write with. `dryRun` is not considered.
    pub fn key_names(&self) -> impl Iterator<Item = &str> {
        self.key_uses().map(|(key, _)| key)
    }

    /// Likewise, with what each is used for.
    pub fn key_uses(&self) -> impl Iterator<Item = (&str, KeyUse)> {
        let quarantine = self.quarantine_key.as_deref();
        (self.rules.iter().flat_map(Rule::key_uses))
            .chain(quarantine.map(|key| (key, KeyUse::Encryption)))
    }

    pub fn check_topics(&self) -> Result<(), SpecError> {
        check_topic_globs(&self.topics)
    }
}
