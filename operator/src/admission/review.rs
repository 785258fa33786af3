//! Answers AdmissionReviews.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::authentication::v1::UserInfo;
use k8s_openapi::api::core::v1::Namespace;
use kube::api::{Api, ApiResource, DynamicObject};
use kube::{Client, ResourceExt};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;
use topicveil_crds::{EncryptionKeySpec, KafkaConnection, Resource};
use topicveil_rules::KafkaConnectionSpec;
use topicveil_rules::pod::{self, Capture};

use super::audit::ChangeAudit;
use super::decision::{Decision, DecisionContext};
use super::events::{self, Events};
use super::injection::SidecarTemplate;
use super::outline::Metadata;
use super::patch::Patch;
use super::refusal::{Reason, Refusal};
use super::{Options, annotations, changes, default_connection, operator_addresses};
use super::{resources, workloads};
use crate::Settings;
use crate::kubernetes::Kind;
use crate::model::Models;

const HOOKS: [&str; 5] = ["inject", "pods", "workloads", "resources", "audit"];

#[derive(Debug, thiserror::Error)]
pub enum ReviewError {
    #[error("no such webhook: use one of {}", HOOKS.join(", "))]
    UnknownHook,
    #[error("the body is not an AdmissionReview with a request")]
    Malformed,
}

#[derive(Deserialize)]
struct AdmissionReview {
    request: AdmissionRequest,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct AdmissionRequest {
    uid: String,
    namespace: String,
    user_info: UserInfo,
    object: Value,
    old_object: Value,
    dry_run: bool,
}

#[derive(Default)]
struct Admitted {
    operations: Vec<Value>,
    warnings: Vec<String>,
}

/// Read afresh for each request: a cache that lags could admit an unprotected pod.
struct ClusterState {
    namespace: Namespace,
    connections: BTreeMap<String, KafkaConnectionSpec>,
}

pub struct Admission {
    client: Client,
    settings: Arc<Settings>,
    options: Options,
    authority: watch::Receiver<String>,
    events: Events,
    models: Option<Models>,
    audit: Option<Arc<ChangeAudit>>,
    addresses: Option<watch::Receiver<String>>,
}

impl Admission {
    /// Also sets about applying the default connection of `options`, if they have one.
    pub fn new(
        client: Client,
        settings: Arc<Settings>,
        options: Options,
        authority: watch::Receiver<String>,
    ) -> Self {
        if let Some(spec) = options.default_connection.clone() {
            tokio::spawn(default_connection::apply(client.clone(), spec));
        }
        let events = Events::new(client.clone(), &settings.pod_name);
        Self {
            client,
            settings,
            options,
            authority,
            events,
            models: None,
            audit: None,
            addresses: None,
        }
    }

    /// Lets it audit changes, know of connections that went away with their definition, and give pods
    /// the operator's addresses.
    pub(crate) fn in_replica(self, models: Models, audit: Arc<ChangeAudit>) -> Self {
        Self {
            models: Some(models),
            audit: Some(audit),
            addresses: Some(operator_addresses::follow(&self.settings)),
            ..self
        }
    }

    /// Takes and returns the JSON of an AdmissionReview.
    pub async fn review(&self, hook: &str, body: &[u8]) -> Result<Vec<u8>, ReviewError> {
        let hook = HOOKS
            .into_iter()
            .find(|it| *it == hook)
            .ok_or(ReviewError::UnknownHook)?;
        let AdmissionReview { request } =
            serde_json::from_slice(body).map_err(|_| ReviewError::Malformed)?;
        let answer = match hook {
            "inject" => self.pod(&request, true).await,
            "pods" => self.pod(&request, false).await,
            "workloads" => self.workload(&request).await,
            "audit" => Ok(self.audit(&request, body.len()).await),
            _ => self.resource(&request).await,
        };
        events::count(hook, answer.is_ok());
        if let Err(refusal) = &answer {
            tracing::info!(hook, namespace = request.namespace, reason = ?refusal.reason, "refused");
        }
        Ok(response(&request.uid, answer).to_string().into_bytes())
    }

    /// Each pod is seen twice: to change it, and to judge it once every webhook has run.
    async fn pod(&self, request: &AdmissionRequest, may_change: bool) -> Result<Admitted, Refusal> {
        let state = self.cluster_state(&request.namespace).await?;
        let context = self.context(&state);
        let (old, pod) = (&request.old_object, &request.object);
        let answer = match (old.is_null(), may_change) {
            (true, true) => self.inject(&context, pod),
            (true, false) => self.confirm(&context, request),
            (false, true) => {
                changes::review(&context, old, pod).map(|patch| patched(patch, Vec::new()))
            }
            (false, false) => changes::review(&context, old, pod).map(|_| Admitted::default()),
        };
        if let (Err(refusal), false) = (&answer, request.dry_run) {
            self.events
                .refused(&request.namespace, pod, old.is_null(), refusal);
        }
        answer
    }

    fn inject(&self, context: &DecisionContext, pod: &Value) -> Result<Admitted, Refusal> {
        let Decision::Inject(plan) = context.decide(pod)? else {
            return Ok(Admitted::default());
        };
        let settings = &self.settings;
        let mut variables = vec![
            (pod::OPERATOR_URL_VARIABLE.into(), settings.url()),
            (
                pod::OPERATOR_CA_VARIABLE.into(),
                self.authority.borrow().clone(),
            ),
        ];
        let addresses = self.addresses.as_ref().map(|it| it.borrow().clone());
        variables.extend(addresses.map(|it| (pod::OPERATOR_ADDRESSES_VARIABLE.into(), it)));
        variables.extend(settings.telemetry.iter().cloned());
        let template = SidecarTemplate {
            image: settings.image.clone(),
            pull_policy: settings.image_pull_policy.clone(),
            pull_secrets: settings.image_pull_secrets.clone(),
            variables,
            resources: self.options.resources.clone(),
        };
        let patch = template.inject(&plan, fastrand::u64(..));
        Ok(patched(
            patch,
            [annotations::misspelt(&Metadata::of(pod)), plan.warnings].concat(),
        ))
    }

    fn confirm(
        &self,
        context: &DecisionContext,
        request: &AdmissionRequest,
    ) -> Result<Admitted, Refusal> {
        let pod = &request.object;
        let Decision::Inject(plan) = context.decide(pod)? else {
            return Ok(Admitted::default());
        };
        let has = |name| plan.pod.init_container(name).is_some();
        if !has(pod::SIDECAR_CONTAINER)
            || plan.capture == Capture::Redirect && !has(pod::CAPTURE_CONTAINER)
        {
            return Reason::MissingSidecar.refuse(
                "another webhook removed the sidecar, or added the annotation too late: annotate \
                 the pod's template, and have other webhooks leave Topicveil's containers alone",
            );
        }
        if !request.dry_run {
            let note = [vec![plan.to_string()], plan.warnings].concat().join("; ");
            self.events.injected(&request.namespace, pod, note);
        }
        Ok(Admitted::default())
    }

    async fn workload(&self, request: &AdmissionRequest) -> Result<Admitted, Refusal> {
        let (patch, mut warnings) = workloads::review(&request.old_object, &request.object)?;
        let template = workloads::template(&patch.document);
        // Nobody sees the answers that a controller gets, so give its pods' warnings now.
        if template != workloads::template(&request.old_object)
            && let Ok(state) = self.cluster_state(&request.namespace).await
        {
            match self.context(&state).decide(template) {
                Ok(Decision::Inject(plan)) => warnings.extend(plan.warnings),
                Ok(Decision::Skip(_)) => {}
                Err(refusal) => warnings.push(format!("its pods will be refused: {refusal}")),
            }
        }
        Ok(patched(patch, warnings))
    }

    async fn resource(&self, request: &AdmissionRequest) -> Result<Admitted, Refusal> {
        let (old, new) = (request.old_object.clone(), request.object.clone());
        // Compiling many regular expressions would hold up other requests.
        let validated = tokio::task::spawn_blocking(move || resources::validate(&old, &new)).await;
        let resource =
            validated.map_err(|error| Reason::InvalidResource.because(error.to_string()))??;
        if let Resource::EncryptionKey(key) = &resource {
            let old = EncryptionKeySpec::deserialize(&request.old_object["spec"]).ok();
            let warnings = key.warnings(old.as_ref());
            return Ok(Admitted {
                warnings: warnings.iter().map(ToString::to_string).collect(),
                ..Admitted::default()
            });
        }
        if let Resource::TopicMonitor(monitor) = resource
            && let Some(secret) = &monitor.credentials_secret
        {
            resources::check_may_read_secret(
                &self.client,
                &request.user_info,
                &request.namespace,
                secret,
            )
            .await?;
        }
        Ok(Admitted::default())
    }

    async fn audit(&self, request: &AdmissionRequest, bytes: usize) -> Admitted {
        if let (Some(audit), Some(user)) = (&self.audit, &request.user_info.username)
            && !request.dry_run
        {
            let (old, new) = (&request.old_object, &request.object);
            audit.admit(old, new, user, bytes).await;
        }
        Admitted::default()
    }

    async fn cluster_state(&self, namespace: &str) -> Result<ClusterState, kube::Error> {
        let namespaces = Api::<Namespace>::all(self.client.clone());
        // Untyped, so that one connection which this version cannot read does not stop every pod.
        let kind = ApiResource::erase::<KafkaConnection>(&());
        let connections = Api::<DynamicObject>::all_with(self.client.clone(), &kind);
        let list = async {
            match connections.list(&Default::default()).await {
                Err(kube::Error::Api(status)) if status.code == 404 => Ok(Vec::new()),
                listed => listed.map(|it| it.items),
            }
        };
        let (namespace, listed) = tokio::try_join!(namespaces.get(namespace), list)?;
        let served = self.models.as_ref().map(|it| it.borrow().clone());
        let lost = served.iter().flat_map(|it| &it.model.vanished.lost);
        let lost = lost.filter(|it| it.kind == Kind::KafkaConnection);
        let connections = lost
            .map(|it| &it.object)
            .chain(&listed)
            .filter_map(|object| {
                let spec = KafkaConnectionSpec::deserialize(&object.data["spec"]).ok()?;
                spec.check().is_ok().then(|| (object.name_any(), spec))
            });
        Ok(ClusterState {
            namespace,
            connections: connections.collect(),
        })
    }

    fn context<'a>(&'a self, state: &'a ClusterState) -> DecisionContext<'a> {
        DecisionContext {
            options: &self.options,
            operator_namespace: &self.settings.namespace,
            image: &self.settings.image,
            namespace: &state.namespace,
            connections: &state.connections,
        }
    }
}

fn patched(patch: Patch, warnings: Vec<String>) -> Admitted {
    Admitted {
        operations: patch.operations,
        warnings,
    }
}

fn response(uid: &str, answer: Result<Admitted, Refusal>) -> Value {
    let mut response = json!({"uid": uid, "allowed": answer.is_ok()});
    match answer {
        Ok(Admitted {
            operations,
            warnings,
        }) => {
            response["warnings"] = warnings
                .iter()
                .map(|it| format!("Topicveil: {it}"))
                .collect();
            if !operations.is_empty() {
                response["patchType"] = json!("JSONPatch");
                let patch = Value::Array(operations).to_string();
                response["patch"] = json!(base64_simd::STANDARD.encode_to_string(patch));
            }
        }
        Err(refusal) => response["status"] = json!({"code": 400, "message": refusal.to_string()}),
    }
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}
