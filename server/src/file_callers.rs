//! [`Callers`] without Kubernetes: a file of tokens, manifests and a keyring.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use topicveil_api::{Control, ControlError, Workload};
use topicveil_backends::{Direct, DirectOptions, load_manifests};
use topicveil_crds::{Document, Manifests, Resource};
use topicveil_rules::AccessPolicySpec;

use crate::reloaded::{Reloaded, invalid_settings};
use crate::tokens::Tokens;
use crate::{Callers, lock};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub struct FileCallers {
    tokens: Reloaded<Tokens>,
    options: DirectOptions,
    state: Mutex<State>,
}

struct State {
    /// None while they are invalid. Nobody is served then, since the edit may have removed a grant.
    manifests: Option<Manifests>,
    controls: Vec<Weak<Direct>>,
}

/// With no AccessPolicy at all, [`Direct`] would give every key to every caller.
fn load(paths: &[PathBuf]) -> Result<Manifests, String> {
    let mut manifests = load_manifests(paths).map_err(|error| error.to_string())?;
    let nothing = Resource::AccessPolicy(AccessPolicySpec::default());
    (manifests.documents).push(Document::new("the service", None, "no-grants", nothing));
    Ok(manifests)
}

fn is_same(one: &Result<Manifests, String>, other: &Result<Manifests, String>) -> bool {
    let contents = |all: &Manifests| {
        let documents = all.documents.iter();
        let resources = Vec::from_iter(documents.map(|it| (it.full_name(), it.resource.clone())));
        (
            resources,
            all.namespaces.clone(),
            all.service_accounts.clone(),
        )
    };
    one.as_ref().map(contents) == other.as_ref().map(contents)
}

/// A misspelt one would leave out the rules of the source's owner, and keep the grants.
fn check_namespace(manifests: &Manifests, name: &str) -> Result<(), ControlError> {
    let rule_sets = manifests
        .documents
        .iter()
        .filter(|it| it.resource.rule_set().is_some());
    let owners = Vec::from_iter(rule_sets.filter_map(|it| it.namespace.as_deref()));
    if owners.is_empty() || owners.contains(&name) || manifests.namespaces.contains_key(name) {
        return Ok(());
    }
    Err(ControlError::Invalid(format!(
        "the source's namespace {name} is in none of the manifests: correct it, or add its Namespace to -f"
    )))
}

impl FileCallers {
    /// `options` has all but the manifests and the caller. Edits to the files take effect in two seconds.
    pub async fn start(
        tokens: &Path,
        manifests: &[PathBuf],
        options: DirectOptions,
    ) -> Result<Arc<Self>, ControlError> {
        let tokens = Reloaded::new(&[tokens], Tokens::parse).map_err(ControlError::Invalid)?;
        let loaded = load(manifests).map_err(ControlError::Invalid)?;
        let grants = |it: &Document| matches!(&it.resource, Resource::AccessPolicy(spec) if !spec.grants.is_empty());
        if !loaded.documents.iter().any(grants) {
            tracing::warn!("nobody can read: -f holds no AccessPolicy with a grant");
        }
        let options = DirectOptions {
            audits: true,
            is_quiet: true,
            ..options
        };
        // A mistake should show now, and not to the first caller.
        Direct::start(DirectOptions {
            manifests: loaded.clone(),
            ..options.clone()
        })
        .await?;
        let state = State {
            manifests: Some(loaded.clone()),
            controls: Vec::new(),
        };
        let callers = Arc::new(Self {
            tokens,
            options,
            state: state.into(),
        });
        // A pipe can be read only once.
        if manifests.iter().all(|path| path.is_file() || path.is_dir()) {
            let (callers, paths) = (Arc::downgrade(&callers), manifests.to_vec());
            std::thread::spawn(move || follow(&callers, &paths, loaded));
        }
        Ok(callers)
    }

    fn apply(&self, loaded: Result<Manifests, String>) {
        let mut state = lock(&self.state);
        state.controls.retain(|it| it.strong_count() > 0);
        let applied = loaded.and_then(|manifests| {
            let mut controls = state.controls.iter().flat_map(Weak::upgrade);
            let reloaded = controls.try_for_each(|it| it.reload(&manifests));
            reloaded.map(|()| manifests).map_err(|it| it.to_string())
        });
        match &applied {
            Ok(_) => tracing::info!("the edited manifests are in force"),
            Err(problem) => tracing::warn!("nobody is served until this is mended: {problem}"),
        }
        state.manifests = applied.ok();
    }

    fn manifests(&self) -> Result<Manifests, ControlError> {
        let manifests = lock(&self.state).manifests.clone();
        manifests.ok_or_else(invalid_settings)
    }
}

fn follow(callers: &Weak<FileCallers>, paths: &[PathBuf], first: Manifests) -> Option<()> {
    let (mut previous, mut applied) = (Ok(first.clone()), Ok(first));
    loop {
        std::thread::sleep(POLL_INTERVAL);
        let (callers, current) = (callers.upgrade()?, load(paths));
        // Half of a file that is being written can be valid, and have a grant without its masks.
        if is_same(&current, &previous) && !is_same(&current, &applied) {
            applied = current.clone();
            callers.apply(current.clone());
        }
        previous = current;
    }
}

#[async_trait]
impl Callers for FileCallers {
    async fn identify(&self, token: &str) -> Result<Workload, ControlError> {
        let caller = self.tokens.get()?.caller(token, Timestamp::now()).cloned();
        let unknown = || ControlError::Refused("the token is not known, or has expired".into());
        let caller = caller.ok_or_else(unknown)?;
        let is_valid = lock(&self.state).manifests.is_some();
        is_valid.then_some(caller).ok_or_else(invalid_settings)
    }

    async fn control(
        &self,
        caller: &Workload,
        purpose: Option<&str>,
        namespace: Option<&str>,
    ) -> Result<Arc<dyn Control>, ControlError> {
        let manifests = self.manifests()?;
        namespace.map_or(Ok(()), |it| check_namespace(&manifests, it))?;
        let direct = Direct::start(DirectOptions {
            manifests,
            workload: Some(caller.clone()),
            purpose: purpose.map(Into::into),
            namespace: namespace.map(Into::into),
            all_namespaces: namespace.is_none(),
            ..self.options.clone()
        })
        .await?;
        // The files may have changed meanwhile.
        let mut state = lock(&self.state);
        direct.reload(state.manifests.as_ref().ok_or_else(invalid_settings)?)?;
        state.controls.retain(|it| it.strong_count() > 0);
        state.controls.push(Arc::downgrade(&direct));
        Ok(direct)
    }
}
