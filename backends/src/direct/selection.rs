//! Which of the manifests' rule sets apply to a workload or a namespace.

use topicveil_api::Workload;
use topicveil_crds::{Document, Labels, Manifests, NAMESPACE_NAME_LABEL, Reach};

use super::DirectOptions;

/// Whether one rule set applies, and why.
pub struct Selection<'a> {
    pub document: &'a Document,
    pub applies: bool,
    /// It has a selector and the namespace's labels are unknown. It applies, so that a guess never
    /// lets plaintext through.
    pub is_assumed: bool,
    pub reason: String,
}

impl DirectOptions {
    /// The workload's namespace, or else the one that was named. With none, all rules apply.
    pub fn selected_namespace(&self) -> Option<&str> {
        let own = self.workload.as_ref().and_then(Workload::own_namespace);
        own.or(self.namespace.as_deref())
    }

    /// Those of its Namespace in the manifests, under those that were given. `None` with neither.
    fn given_namespace_labels(&self, name: Option<&str>, manifests: &Manifests) -> Option<Labels> {
        let declared = manifests.namespaces.get(name?);
        let given = Some(&self.namespace_labels).filter(|_| name == self.selected_namespace());
        let labels = declared.into_iter().chain(given).flatten();
        let labels: Labels = labels.map(|(a, b)| (a.clone(), b.clone())).collect();
        (declared.is_some() || !labels.is_empty()).then_some(labels)
    }

    pub(super) fn labels_of_namespace(&self, name: Option<&str>, manifests: &Manifests) -> Labels {
        let mut labels = self
            .given_namespace_labels(name, manifests)
            .unwrap_or_default();
        labels.extend(name.map(|it| (NAMESPACE_NAME_LABEL.into(), it.into())));
        labels
    }

    /// Those of its ServiceAccount in the manifests, under those that were given.
    pub(super) fn labels_of_account(&self, workload: &Workload, manifests: &Manifests) -> Labels {
        let find = |namespace: &str| {
            let name = format!("{namespace}/{}", workload.service_account);
            manifests.service_accounts.get(&name).cloned()
        };
        let declared = find(&workload.namespace).or_else(|| find(""));
        let mut labels = declared.unwrap_or_default();
        labels.extend(self.labels.clone());
        labels
    }

    /// Every rule set of `manifests`, in their order.
    pub fn select<'a>(&self, manifests: &'a Manifests) -> Vec<Selection<'a>> {
        let first = self.selected_namespace().filter(|_| !self.all_namespaces);
        let mut selections = self.select_for(first, manifests);
        if let Some(second) = self.namespace.as_deref().filter(|it| first != Some(it)) {
            let others = self.select_for(Some(second), manifests);
            for (selection, other) in selections.iter_mut().zip(others) {
                if other.applies && !selection.applies {
                    *selection = other;
                }
            }
        }
        selections
    }

    fn select_for<'a>(
        &self,
        namespace: Option<&str>,
        manifests: &'a Manifests,
    ) -> Vec<Selection<'a>> {
        let labels = self.labels_of_namespace(namespace, manifests);
        let knows_labels = self.given_namespace_labels(namespace, manifests).is_some();
        let select = |document: &'a Document| {
            let reach = document.reach()?;
            let is_assumed =
                namespace.is_some() && !knows_labels && document.needs_namespace_labels();
            let applies = is_assumed || namespace.is_none_or(|it| reach.covers(it, &labels));
            let reason = match (&reach, namespace) {
                (Reach::Namespace(own), _) if applies => format!("it covers the namespace {own}"),
                (Reach::Namespace(own), _) => format!("it covers only the namespace {own}"),
                (Reach::Unplaced, None) => "it names no namespace".into(),
                (Reach::Unplaced, Some(name)) => {
                    format!("it names no namespace, so it is taken to be in {name}")
                }
                (Reach::Selected(selector), _) if selector.selects_all() => {
                    "it covers every namespace".into()
                }
                (Reach::Selected(selector), None) => {
                    format!("it covers namespaces that match {selector}")
                }
                (Reach::Selected(selector), Some(name)) if is_assumed => format!(
                    "the labels of {name} are unknown, so it is assumed to match {selector}: add its Namespace to -f, or give its labels"
                ),
                (Reach::Selected(selector), Some(name)) => {
                    let verb = if applies { "matches" } else { "does not match" };
                    format!("the namespace {name} {verb} {selector}")
                }
            };
            Some(Selection {
                document,
                applies,
                is_assumed,
                reason,
            })
        };
        manifests.documents.iter().filter_map(select).collect()
    }

    /// A line for each rule set that is left out, or applied on a guess.
    pub fn selection_warnings(&self, manifests: &Manifests) -> Vec<String> {
        let warn = |it: Selection| {
            let verb = match (it.applies, it.is_assumed) {
                (false, _) => "is left out",
                (true, true) => "is applied",
                (true, false) => return None,
            };
            let (kind, name) = (it.document.resource.kind(), it.document.full_name());
            Some(format!("the {kind} {name} {verb}: {}", it.reason))
        };
        self.select(manifests)
            .into_iter()
            .filter_map(warn)
            .collect()
    }
}
