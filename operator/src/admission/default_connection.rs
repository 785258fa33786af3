//! The KafkaConnection in the chart's values. Helm cannot create a resource together with its
//! definition, so the operator applies it.

use std::time::Duration;

use kube::api::{Api, Patch, PatchParams};
use topicveil_crds::KafkaConnection;
use topicveil_rules::{DEFAULT_CONNECTION, KafkaConnectionSpec};

/// It passes through our own webhook, so the first attempts of a new release fail.
const QUIET_ATTEMPTS: u32 = 30;

pub async fn apply(client: kube::Client, spec: KafkaConnectionSpec) {
    let connections = Api::<KafkaConnection>::all(client);
    let patch = Patch::Apply(KafkaConnection::new(DEFAULT_CONNECTION, spec));
    let parameters = PatchParams::apply("topicveil-chart").force();
    for attempt in 0.. {
        let Err(error) = connections
            .patch(DEFAULT_CONNECTION, &parameters, &patch)
            .await
        else {
            return;
        };
        let is_late = attempt >= QUIET_ATTEMPTS;
        if is_late {
            tracing::warn!(%error, "could not apply the Helm value defaultConnection");
        }
        tokio::time::sleep(Duration::from_secs(if is_late { 15 } else { 1 })).await;
    }
}
