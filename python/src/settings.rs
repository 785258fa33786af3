//! The policy, the keyring and whose rules apply.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hasher};
use std::path::PathBuf;
use std::sync::mpsc::channel;

use pyo3::prelude::*;
use topicveil_api::Workload;
use topicveil_backends::{DirectOptions, Keyring, load_manifests};
use topicveil_rules::is_purpose;

use crate::failure::{config, of_control};
use crate::waiting::{Inbox, spawn};

type Labels = BTreeMap<String, String>;

#[pyclass(frozen, skip_from_py_object, module = "topicveil._native")]
#[derive(Clone)]
pub struct Settings {
    pub(crate) direct: DirectOptions,
    pub(crate) topic: Option<String>,
}

#[pymethods]
impl Settings {
    #[new]
    #[pyo3(signature = (*, policy, keyring, topic, workload, purpose, labels, namespace_labels, makes_keys))]
    #[expect(clippy::too_many_arguments, reason = "Python passes them by name")]
    fn new(
        py: Python,
        policy: Vec<PathBuf>,
        keyring: Option<PathBuf>,
        topic: Option<String>,
        workload: Option<&str>,
        purpose: Option<String>,
        labels: Labels,
        namespace_labels: Labels,
        makes_keys: bool,
    ) -> PyResult<Self> {
        if purpose.as_deref().is_some_and(|it| !is_purpose(it)) {
            return Err(config(
                "write `purpose` in lower case with no spaces, as a grant lists it",
            ));
        }
        if workload.is_some() && topic.is_none() {
            return Err(config(
                "grants and audit go by topic: say with `topic` which one the rows belong to",
            ));
        }
        if workload.is_none() && !(labels.is_empty() && namespace_labels.is_empty()) {
            return Err(config("labels are those of a `workload`: name it"));
        }
        let has_policy = !policy.is_empty();
        let manifests = off_thread(py, move || load_manifests(&policy).map_err(config))?;
        if has_policy && manifests.documents.is_empty() {
            return Err(config(
                "`policy` holds no Topicveil resource and no `rules:`",
            ));
        }
        let direct = DirectOptions {
            manifests,
            keyring,
            makes_no_keys: !makes_keys,
            audits: workload.is_some(),
            workload: workload.map(service_account).transpose()?,
            purpose,
            labels,
            namespace_labels,
            is_quiet: true,
            ..DirectOptions::default()
        };
        Ok(Self { direct, topic })
    }

    /// A line for each rule set that is left out, or applied on a guess.
    fn warnings(&self) -> Vec<String> {
        self.direct.selection_warnings(&self.direct.manifests)
    }

    /// Tells whether another process, of the same build, has read the same policy.
    fn policy_checksum(&self) -> u64 {
        let (manifests, mut hasher) = (&self.direct.manifests, DefaultHasher::new());
        for document in &manifests.documents {
            hasher.write(format!("{} {:?}", document.full_name(), document.resource).as_bytes());
        }
        hasher.write(
            format!("{:?}", (&manifests.namespaces, &manifests.service_accounts)).as_bytes(),
        );
        hasher.finish()
    }

    /// The IDs of the keyring's generations. They are no secret: each envelope names one.
    fn generations(&self, py: Python) -> PyResult<Vec<String>> {
        let Some(keyring) = self.direct.keyring.clone().map(Keyring::new) else {
            return Ok(Vec::new());
        };
        let file = off_thread(py, move || keyring.read().map_err(of_control))?;
        Ok(Vec::from_iter(
            file.generations.iter().map(|it| it.id.to_string()),
        ))
    }

    /// Whether people's secrets are in a file beside the keyring.
    fn has_local_subjects(&self) -> bool {
        let keyring = self.direct.keyring.clone().map(Keyring::new);
        keyring.is_some_and(|it| it.subjects().path().is_some_and(|it| it.is_file()))
    }
}

fn service_account(text: &str) -> PyResult<Workload> {
    match text.split_once('/') {
        Some((namespace, account)) if !namespace.is_empty() && !account.is_empty() => {
            Ok(Workload {
                namespace: namespace.into(),
                service_account: account.into(),
                ..Workload::default()
            })
        }
        _ => Err(config("write `workload` as namespace/service-account")),
    }
}

fn off_thread<T: Send + 'static>(
    py: Python,
    work: impl FnOnce() -> PyResult<T> + Send + 'static,
) -> PyResult<T> {
    let (sender, receiver) = channel();
    spawn(move || drop(sender.send(work())))?;
    Inbox::new(receiver).next(py)?
}
