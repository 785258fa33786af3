//! Keeps the Secret, this replica's certificate and the webhooks' `caBundle` in agreement.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::{BoxStream, select_all};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Api, ApiResource, DynamicObject, ObjectMeta, Patch};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Client, Resource, ResourceExt};
use prometheus_client::metrics::gauge::Gauge;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::watch;
use topicveil_telemetry::register;

use super::authority::Authority;
use super::{CertificateError, Resolver};
use crate::Settings;

const RENEW_WITH_LEFT: SignedDuration = SignedDuration::from_hours(24 * 20);
const CHECK_EVERY: Duration = Duration::from_secs(600);
const RETRY_AFTER: Duration = Duration::from_secs(2);
/// Replicas that lose a race read what the winner wrote.
const ATTEMPTS: u32 = 5;

static EXPIRY: LazyLock<Gauge> = LazyLock::new(|| {
    let help = "When this replica's TLS certificate expires";
    register(
        "certificate_expiry_timestamp_seconds",
        help,
        Gauge::default(),
    )
});

pub struct CertificateReconciler {
    secrets: Api<Secret>,
    secret_name: String,
    configurations: [Api<DynamicObject>; 2],
    name: String,
    host: String,
    resolver: Arc<Resolver>,
    bundle: watch::Sender<String>,
    /// The authority that signed this replica's certificate, and when that certificate expires.
    serving: Option<(Authority, Timestamp)>,
}

impl CertificateReconciler {
    pub fn new(
        client: Client,
        settings: &Settings,
        resolver: Arc<Resolver>,
        bundle: watch::Sender<String>,
    ) -> Self {
        let kinds = [
            ApiResource::erase::<MutatingWebhookConfiguration>(&()),
            ApiResource::erase::<ValidatingWebhookConfiguration>(&()),
        ];
        Self {
            configurations: kinds.map(|kind| Api::all_with(client.clone(), &kind)),
            secrets: Api::namespaced(client, &settings.namespace),
            secret_name: format!("{}-authority", settings.name),
            name: settings.name.clone(),
            host: format!("{}.{}.svc", settings.name, settings.namespace),
            resolver,
            bundle,
            serving: None,
        }
    }

    pub async fn run(mut self) {
        let configurations = self
            .configurations
            .iter()
            .map(|api| changes(api, &self.name));
        let mut changes =
            select_all(configurations.chain([changes(&self.secrets, &self.secret_name)]));
        let mut interval = CHECK_EVERY;
        loop {
            let _ = tokio::time::timeout(interval, changes.next()).await;
            interval = match self.reconcile().await {
                Ok(()) => CHECK_EVERY,
                Err(error) => {
                    tracing::warn!(%error, "cannot reconcile the certificates");
                    RETRY_AFTER
                }
            };
        }
    }

    pub async fn reconcile(&mut self) -> Result<(), CertificateError> {
        for _ in 1..ATTEMPTS {
            match self.attempt().await {
                Err(CertificateError::Cluster(kube::Error::Api(status))) if status.code == 409 => {}
                done => return done,
            }
        }
        self.attempt().await
    }

    async fn attempt(&mut self) -> Result<(), CertificateError> {
        // Read before the Secret, so that a stale authority can only meet a stale resourceVersion.
        let [mutating, validating] = &self.configurations;
        let found = [
            mutating.get_opt(&self.name).await?,
            validating.get_opt(&self.name).await?,
        ];
        let now = Timestamp::now();
        let authority = self.stored_authority(now).await?;
        self.serve(&authority, now)?;
        let bundle = base64_simd::STANDARD.encode_to_string(authority.bundle());
        for (api, configuration) in self.configurations.iter().zip(found) {
            if let Some(patch) = configuration.and_then(|it| bundle_patch(&it, &bundle)) {
                api.patch(&self.name, &Default::default(), &Patch::Strategic(patch))
                    .await?;
            }
        }
        Ok(())
    }

    async fn stored_authority(&self, now: Timestamp) -> Result<Authority, CertificateError> {
        let Some(secret) = self.secrets.get_opt(&self.secret_name).await? else {
            let authority = Authority::new(self.serving.as_ref().map(|it| &it.0), now)?;
            self.secrets
                .create(&Default::default(), &self.secret(&authority, None))
                .await?;
            tracing::info!("made a certificate authority");
            return Ok(authority);
        };
        let fields = secret.data.iter().flatten();
        let fields = fields.map(|(key, value)| (key, String::from_utf8_lossy(&value.0)));
        let authority: Authority = serde_json::from_value(fields.collect())
            .map_err(|_| CertificateError::Damaged(self.secret_name.clone()))?;
        if !authority.is_due(now) {
            return Ok(authority);
        }
        let successor = Authority::new(Some(&authority), now)?;
        let secret = self.secret(&successor, secret.resource_version());
        self.secrets
            .replace(&self.secret_name, &Default::default(), &secret)
            .await?;
        tracing::info!("replaced the certificate authority");
        Ok(successor)
    }

    fn secret(&self, authority: &Authority, resource_version: Option<String>) -> Secret {
        let labels = BTreeMap::from([("app.kubernetes.io/name".into(), "topicveil".into())]);
        Secret {
            metadata: ObjectMeta {
                name: Some(self.secret_name.clone()),
                labels: Some(labels),
                resource_version,
                ..Default::default()
            },
            string_data: serde_json::from_value(json!(authority)).ok(),
            ..Default::default()
        }
    }

    fn serve(&mut self, authority: &Authority, now: Timestamp) -> Result<(), CertificateError> {
        if let Some((signer, expires)) = &self.serving
            && signer == authority
            && expires.duration_since(now) > RENEW_WITH_LEFT
        {
            return Ok(());
        }
        let (certificate, expires) = authority.issue(&self.host, now)?;
        self.resolver.0.store(Some(Arc::new(certificate)));
        if *self.bundle.borrow() != authority.bundle() {
            self.bundle.send_replace(authority.bundle());
        }
        EXPIRY.set(expires.as_second());
        self.serving = Some((authority.clone(), expires));
        Ok(())
    }
}

fn bundle_patch(configuration: &DynamicObject, bundle: &str) -> Option<Value> {
    let webhooks = configuration.data["webhooks"].as_array()?;
    if webhooks
        .iter()
        .all(|webhook| webhook["clientConfig"]["caBundle"] == bundle)
    {
        return None;
    }
    // All of them, since a strategic merge moves those it names to the front.
    let webhooks = webhooks
        .iter()
        .map(|it| json!({"name": it["name"], "clientConfig": {"caBundle": bundle}}));
    Some(json!({
        "metadata": {"resourceVersion": configuration.resource_version()},
        "webhooks": webhooks.collect::<Value>(),
    }))
}

/// Yields whenever the named object may have changed. Errors show up in the reconciliation.
fn changes<K>(api: &Api<K>, name: &str) -> BoxStream<'static, ()>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let only = watcher::Config::default().fields(&format!("metadata.name={name}"));
    watcher(api.clone(), only)
        .default_backoff()
        .map(drop)
        .boxed()
}
