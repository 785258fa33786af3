//! Who is acting: a service account, or a person who uses the data service.

use std::fmt;

use serde::{Deserialize, Serialize};
use topicveil_engine::Actor;
use topicveil_rules::{Grant, check_group, check_user};

/// Entra ID puts at most 200 in a token, and Active Directory about 1,015.
const MAX_GROUPS: usize = 1024;

/// Who did it. In a cluster the operator fills this in from the caller's token.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Workload {
    /// This and the next are empty for a person. They are written all the same, for older readers.
    pub namespace: String,
    pub service_account: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    /// Only a person has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
}

impl Workload {
    pub fn account(namespace: impl Into<String>, service_account: impl Into<String>) -> Self {
        Self {
            namespace: namespace.into(),
            service_account: service_account.into(),
            ..Self::default()
        }
    }

    /// Groups that no grant could name are left out.
    pub fn person(user: impl Into<String>, mut groups: Vec<String>) -> Result<Self, String> {
        let user = user.into();
        check_user(&user)?;
        groups.retain(|it| check_group(it).is_ok());
        groups.sort();
        groups.dedup();
        if groups.len() > MAX_GROUPS {
            return Err(format!("{user} is in more than {MAX_GROUPS} groups"));
        }
        Ok(Self {
            user: Some(user),
            groups,
            ..Self::default()
        })
    }

    pub fn is_person(&self) -> bool {
        self.user.is_some()
    }

    pub fn without_pod(&self) -> Self {
        Self {
            pod: None,
            ..self.clone()
        }
    }

    /// A person has none.
    pub fn own_namespace(&self) -> Option<&str> {
        (!self.is_person()).then_some(&self.namespace)
    }

    /// Whether the grant names it, for some purpose.
    pub fn is_named_by(&self, grant: &Grant) -> bool {
        match &self.user {
            Some(user) => grant.covers_person(user, &self.groups),
            None => grant.covers(&self.namespace, &self.service_account),
        }
    }

    /// As conditions see it, but for its labels.
    pub fn actor(&self) -> Actor {
        Actor {
            namespace: self.namespace.clone(),
            service_account: self.service_account.clone(),
            user: self.user.clone().unwrap_or_default(),
            groups: self.groups.clone(),
            ..Actor::default()
        }
    }
}

/// `shop/billing` or `user:ann`. No namespace has a colon, so neither can pass for the other.
impl fmt::Display for Workload {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.user {
            Some(user) => write!(formatter, "user:{user}"),
            None => write!(formatter, "{}/{}", self.namespace, self.service_account),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_person_with_a_service_accounts_name_is_somebody_else() {
        let grant = |grant| Grant::deserialize(grant).unwrap();
        let account = Workload::account("shop", "billing");
        let person = Workload::person("shop/billing", vec![]).unwrap();
        let for_account = grant(json!({"serviceAccounts": ["shop/*"]}));
        let for_person = grant(json!({"users": ["shop/billing"]}));
        assert!(account.is_named_by(&for_account) && !account.is_named_by(&for_person));
        assert!(person.is_named_by(&for_person) && !person.is_named_by(&for_account));
        assert_ne!(account.to_string(), person.to_string());
        assert!(Workload::person("system:serviceaccount:shop:billing", vec![]).is_err());
    }

    #[test]
    fn a_grant_names_somebody_unless_its_list_was_emptied() {
        assert!(Grant::deserialize(json!({"keys": ["default"]})).is_err());
        assert!(Grant::deserialize(json!({"serviceAccounts": [], "keys": ["default"]})).is_ok());
    }
}
