//! Whose workloads a rule set covers. The operator and every command decide it here.

use std::collections::BTreeMap;

#[cfg(feature = "kube")]
use kube::core::SelectorExt;
use topicveil_rules::SpecError;

use crate::k8s::{LabelSelector, Selector};
use crate::{Document, Resource};

pub type Labels = BTreeMap<String, String>;

/// The API server gives every namespace this label.
pub const NAMESPACE_NAME_LABEL: &str = "kubernetes.io/metadata.name";

#[derive(Clone, Debug)]
pub enum Reach {
    /// A PiiRule's.
    Namespace(String),
    /// A ClusterPiiRule's. An empty selector matches every namespace.
    Selected(Selector),
    /// That of a PiiRule whose file names no namespace. `kubectl apply -n` can put it in any.
    Unplaced,
}

impl Reach {
    pub fn of_selector(selector: Option<LabelSelector>) -> Result<Self, SpecError> {
        Selector::try_from(selector.unwrap_or_default())
            .map(Self::Selected)
            .map_err(|error| SpecError::new("namespaceSelector", error.0))
    }

    pub fn covers(&self, namespace: &str, labels: &Labels) -> bool {
        match self {
            Self::Namespace(own) => own == namespace,
            Self::Selected(selector) => selector.matches(labels),
            Self::Unplaced => true,
        }
    }
}

impl Document {
    /// `None` if it is no rule set.
    pub fn reach(&self) -> Option<Reach> {
        match &self.resource {
            Resource::PiiRule(_) => {
                let namespace = self.namespace.clone();
                Some(namespace.map_or(Reach::Unplaced, Reach::Namespace))
            }
            // Loading refuses a selector that is not valid.
            Resource::ClusterPiiRule(spec) => Reach::of_selector(spec.namespace_selector.clone())
                .ok()
                .or(Some(Reach::Selected(Selector::default()))),
            _ => None,
        }
    }

    /// Whether its `namespaceSelector` asks about more than a namespace's name.
    pub fn needs_namespace_labels(&self) -> bool {
        let Resource::ClusterPiiRule(spec) = &self.resource else {
            return false;
        };
        spec.namespace_selector.iter().any(|selector| {
            let named = selector.match_labels.iter().flat_map(Labels::keys);
            let tested = selector.match_expressions.iter().flatten();
            let mut labels = named.chain(tested.map(|it| &it.key));
            labels.any(|it| it != NAMESPACE_NAME_LABEL)
        })
    }
}
