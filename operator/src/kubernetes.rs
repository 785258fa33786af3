//! The Kubernetes API, untyped. An object that our types cannot parse is still listed, watched
//! and given a status, and one copy of the client code serves every kind.

use std::time::Duration;

use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::authentication::v1::TokenReview;
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{self as core, ConfigMap, Namespace, Pod, Secret, ServiceAccount};
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{Api, ApiResource, DynamicObject, ListParams, Patch, PatchParams, PostParams};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use topicveil_api::SecretData;
use topicveil_crds::{
    AccessPolicy, ClusterPiiRule, EncryptionKey, KafkaConnection, PiiRule, TopicMonitor,
};

const TIMEOUT: Duration = Duration::from_secs(15);
const PAGE_SIZE: u32 = 500;

pub type Object = DynamicObject;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    PiiRule,
    ClusterPiiRule,
    KafkaConnection,
    AccessPolicy,
    EncryptionKey,
    TopicMonitor,
    CertificateSigningRequest,
    ConfigMap,
    /// A ConfigMap that holds a copy of one of our resources. These have a watch of their own.
    CopyConfigMap,
    CustomResourceDefinition,
    /// The same Events through the core API, which is the one that every `view` role allows.
    CoreEvent,
    DaemonSet,
    Deployment,
    Event,
    Lease,
    MutatingWebhookConfiguration,
    Namespace,
    Pod,
    Secret,
    ServiceAccount,
    StatefulSet,
    TokenReview,
}

impl Kind {
    pub const OURS: [Self; 6] = [
        Self::PiiRule,
        Self::ClusterPiiRule,
        Self::KafkaConnection,
        Self::AccessPolicy,
        Self::EncryptionKey,
        Self::TopicMonitor,
    ];

    pub fn resource(self) -> ApiResource {
        match self {
            Self::PiiRule => ApiResource::erase::<PiiRule>(&()),
            Self::ClusterPiiRule => ApiResource::erase::<ClusterPiiRule>(&()),
            Self::KafkaConnection => ApiResource::erase::<KafkaConnection>(&()),
            Self::AccessPolicy => ApiResource::erase::<AccessPolicy>(&()),
            Self::EncryptionKey => ApiResource::erase::<EncryptionKey>(&()),
            Self::TopicMonitor => ApiResource::erase::<TopicMonitor>(&()),
            Self::ConfigMap | Self::CopyConfigMap => ApiResource::erase::<ConfigMap>(&()),
            Self::CustomResourceDefinition => ApiResource::erase::<CustomResourceDefinition>(&()),
            Self::CertificateSigningRequest => ApiResource::erase::<CertificateSigningRequest>(&()),
            Self::DaemonSet => ApiResource::erase::<DaemonSet>(&()),
            Self::Deployment => ApiResource::erase::<Deployment>(&()),
            Self::CoreEvent => ApiResource::erase::<core::Event>(&()),
            Self::Event => ApiResource::erase::<Event>(&()),
            Self::Lease => ApiResource::erase::<Lease>(&()),
            Self::MutatingWebhookConfiguration => {
                ApiResource::erase::<MutatingWebhookConfiguration>(&())
            }
            Self::Namespace => ApiResource::erase::<Namespace>(&()),
            Self::Pod => ApiResource::erase::<Pod>(&()),
            Self::Secret => ApiResource::erase::<Secret>(&()),
            Self::ServiceAccount => ApiResource::erase::<ServiceAccount>(&()),
            Self::StatefulSet => ApiResource::erase::<StatefulSet>(&()),
            Self::TokenReview => ApiResource::erase::<TokenReview>(&()),
        }
    }

    /// A new object with these top-level fields.
    pub fn object(self, name: &str, fields: Value) -> Object {
        Object::new(name, &self.resource()).data(fields)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot {verb} {kind:?}: {cause}")]
pub struct KubernetesError {
    verb: &'static str,
    kind: Kind,
    cause: String,
    code: Option<u16>,
}

impl KubernetesError {
    /// Someone else wrote first.
    pub fn is_conflict(&self) -> bool {
        self.code == Some(409)
    }

    pub fn is_forbidden(&self) -> bool {
        self.code == Some(403)
    }

    /// It does not fit the kind's schema.
    pub fn is_invalid(&self) -> bool {
        self.code == Some(422)
    }

    pub fn is_not_found(&self) -> bool {
        self.code == Some(404)
    }
}

/// The objects of one kind, in one namespace or in all.
pub struct Collection {
    kind: Kind,
    pub api: Api<Object>,
}

impl Collection {
    pub fn new(client: &kube::Client, kind: Kind, namespace: Option<&str>) -> Self {
        let api = match namespace {
            Some(namespace) => Api::namespaced_with(client.clone(), namespace, &kind.resource()),
            None => Api::all_with(client.clone(), &kind.resource()),
        };
        Self { kind, api }
    }

    pub async fn get(&self, name: &str) -> Result<Option<Object>, KubernetesError> {
        match self.call("get", self.api.get(name)).await {
            Err(error) if error.is_not_found() => Ok(None),
            answer => answer.map(Some),
        }
    }

    /// Reads from storage, so nothing that was written before the call is left out.
    pub async fn list(&self, labels: Option<&str>) -> Result<Vec<Object>, KubernetesError> {
        let mut objects = Vec::new();
        self.visit(labels, &mut |object| objects.push(object))
            .await?;
        Ok(objects)
    }

    /// Unlike `get`, it fails as not found only if the whole kind is not served.
    pub async fn find(&self, name: &str) -> Result<Option<Object>, KubernetesError> {
        let parameters = ListParams::default().fields(&format!("metadata.name={name}"));
        let found = self.call("list", self.api.list(&parameters)).await?;
        Ok(found.items.into_iter().next())
    }

    /// Like `list`, holding one page at a time.
    pub async fn visit(
        &self,
        labels: Option<&str>,
        visit: &mut (dyn FnMut(Object) + Send),
    ) -> Result<(), KubernetesError> {
        let mut parameters = ListParams::default().limit(PAGE_SIZE);
        parameters.label_selector = labels.map(str::to_owned);
        loop {
            let page = self.call("list", self.api.list(&parameters)).await?;
            page.items.into_iter().for_each(&mut *visit);
            parameters.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if parameters.continue_token.is_none() {
                return Ok(());
            }
        }
    }

    pub async fn create(&self, object: &Object) -> Result<Object, KubernetesError> {
        self.call("create", self.api.create(&PostParams::default(), object))
            .await
    }

    /// A conflict, unless the object still has the version that was read.
    pub async fn replace(&self, object: &Object) -> Result<Object, KubernetesError> {
        self.call(
            "update",
            self.api
                .replace(object.name(), &PostParams::default(), object),
        )
        .await
    }

    pub async fn delete(&self, name: &str) -> Result<(), KubernetesError> {
        self.call("delete", self.api.delete(name, &Default::default()))
            .await
            .map(drop)
    }

    pub async fn annotate(
        &self,
        name: &str,
        annotation: &str,
        value: &str,
    ) -> Result<(), KubernetesError> {
        let patch = json!({"metadata": {"annotations": {annotation: value}}});
        self.merge(name, patch).await
    }

    pub async fn merge(&self, name: &str, patch: Value) -> Result<(), KubernetesError> {
        let patch = Patch::Merge(patch);
        self.call(
            "patch",
            self.api.patch(name, &PatchParams::default(), &patch),
        )
        .await
        .map(drop)
    }

    /// Creates the object, or sets the fields that it gives.
    pub async fn apply(&self, object: &Object) -> Result<Object, KubernetesError> {
        let parameters = PatchParams::apply("topicveil").force();
        let patch = Patch::Apply(object);
        self.call("apply", self.api.patch(object.name(), &parameters, &patch))
            .await
    }

    /// A conflict, unless the object still has the version that was read.
    pub async fn set_status(&self, object: &Object, status: Value) -> Result<(), KubernetesError> {
        use json_patch::jsonptr::PointerBuf;
        let set = |path: &[&str], value| {
            let path = PointerBuf::from_tokens(path.iter().copied());
            json_patch::PatchOperation::Add(json_patch::AddOperation { path, value })
        };
        let patch = Patch::<()>::Json(json_patch::Patch(vec![
            set(
                &["metadata", "resourceVersion"],
                json!(object.metadata.resource_version),
            ),
            set(&["status"], status),
        ]));
        let parameters = PatchParams::default();
        let request = self.api.patch_status(object.name(), &parameters, &patch);
        self.call("set the status of", request).await.map(drop)
    }

    async fn call<T>(
        &self,
        verb: &'static str,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, KubernetesError> {
        let (cause, code) = match tokio::time::timeout(TIMEOUT, Box::pin(request)).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(kube::Error::Api(status))) => (status.message, Some(status.code)),
            Ok(Err(error)) => (format!("the API server is out of reach ({error})"), None),
            Err(_) => (
                format!("the API server gave no answer in {TIMEOUT:?}"),
                None,
            ),
        };
        Err(KubernetesError {
            verb,
            kind: self.kind,
            cause,
            code,
        })
    }
}

/// Reads the fields of an untyped object. Absent text is empty.
pub trait Fields {
    fn name(&self) -> &str;
    fn namespace(&self) -> Option<&str>;
    fn uid(&self) -> &str;
    fn generation(&self) -> i64;
    fn label(&self, name: &str) -> Option<&str>;
    fn annotation(&self, name: &str) -> Option<&str>;
    fn spec<T: DeserializeOwned>(&self) -> Result<T, String>;
    /// The default, if there is none or it cannot be read.
    fn status<T: DeserializeOwned + Default>(&self) -> T;
    /// The decoded entries of a Secret.
    fn secret_data(&self) -> SecretData;
}

impl Fields for Object {
    fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    fn namespace(&self) -> Option<&str> {
        self.metadata.namespace.as_deref()
    }

    fn uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    fn generation(&self) -> i64 {
        self.metadata.generation.unwrap_or_default()
    }

    fn annotation(&self, name: &str) -> Option<&str> {
        self.metadata
            .annotations
            .as_ref()?
            .get(name)
            .map(String::as_str)
    }

    fn label(&self, name: &str) -> Option<&str> {
        self.metadata.labels.as_ref()?.get(name).map(String::as_str)
    }

    fn spec<T: DeserializeOwned>(&self) -> Result<T, String> {
        let empty = json!({});
        T::deserialize(self.data.get("spec").unwrap_or(&empty)).map_err(|error| error.to_string())
    }

    fn status<T: DeserializeOwned + Default>(&self) -> T {
        T::deserialize(&self.data["status"]).unwrap_or_default()
    }

    fn secret_data(&self) -> SecretData {
        let entries = self.data["data"].as_object().into_iter().flatten();
        entries
            .filter_map(|(name, text)| {
                Some((
                    name.clone(),
                    base64_simd::STANDARD.decode_to_vec(text.as_str()?).ok()?,
                ))
            })
            .collect()
    }
}

/// An object as the API server would return it.
#[cfg(test)]
pub fn example(name: &str, generation: i64, fields: Value) -> Object {
    let mut object = Kind::PiiRule.object(name, fields);
    if let Some((namespace, name)) = name.split_once('/') {
        object.metadata.namespace = Some(namespace.into());
        object.metadata.name = Some(name.into());
    }
    object.metadata.uid = Some(format!("uid-of-{name}"));
    object.metadata.generation = Some(generation);
    object
}
