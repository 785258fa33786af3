//! Chooses the replica that runs the controllers.
//!
//! Leading saves work and is not what keeps data safe: every write is conditional on the version
//! that was read, so two replicas that both believe they lead do no harm.
//!
//! This is not kube-lease-manager (0.13), which needs the right to `patch` a Lease, patches without
//! naming the version that it read, judges expiry by another node's clock, and goes on leading while
//! it cannot renew.

use std::time::{Duration, Instant};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde_json::json;
use tokio::sync::watch;

use crate::kubernetes::{Collection, Kind, KubernetesError};
use crate::{Settings, metrics};

/// How long a Lease must go unchanged before another replica takes it.
const DURATION: Duration = Duration::from_secs(15);
/// How long the leader carries on while it cannot renew.
const GRACE: Duration = Duration::from_secs(10);
const INTERVAL: Duration = Duration::from_secs(2);

pub struct Election {
    leases: Collection,
    name: String,
    candidate: String,
    /// The Lease's version, and when it was first seen. Clocks of other nodes are not trusted.
    observed: (Option<String>, Instant),
}

impl Election {
    pub fn new(client: &kube::Client, settings: &Settings) -> Self {
        Self {
            leases: Collection::new(client, Kind::Lease, Some(&settings.namespace)),
            name: settings.name.clone(),
            candidate: settings.pod_name.clone(),
            observed: (None, Instant::now()),
        }
    }

    /// Keeps `leading` true to the Lease. Never returns.
    pub async fn campaign(&mut self, leading: &watch::Sender<bool>) {
        let mut renewed = None;
        loop {
            let started = Instant::now();
            match self.claim().await {
                Ok(won) => renewed = won.then_some(started),
                Err(error) if error.is_conflict() => {}
                Err(error) => tracing::warn!(%error, "leader election failed"),
            }
            let leads = renewed.is_some_and(|at| at.elapsed() < GRACE);
            if *leading.borrow() != leads {
                tracing::info!(leads, "leadership changed");
                metrics::LEADER.set(leads.into());
                leading.send_replace(leads);
            }
            tokio::time::sleep(INTERVAL).await;
        }
    }

    /// Lets another replica take over without waiting for the Lease to run out.
    pub async fn resign(&self) -> Result<(), KubernetesError> {
        metrics::LEADER.set(0);
        if let Some(mut lease) = self.leases.get(&self.name).await?
            && lease.data["spec"]["holderIdentity"] == self.candidate
        {
            lease.data["spec"]["holderIdentity"] = json!("");
            self.leases.replace(&lease).await?;
        }
        Ok(())
    }

    async fn claim(&mut self) -> Result<bool, KubernetesError> {
        let ours = json!({"spec": {
            "holderIdentity": self.candidate,
            "leaseDurationSeconds": DURATION.as_secs(),
            "renewTime": MicroTime(jiff::Timestamp::now()),
        }});
        let Some(mut lease) = self.leases.get(&self.name).await? else {
            return self
                .leases
                .create(&Kind::Lease.object(&self.name, ours))
                .await
                .map(|_| true);
        };
        if self.observed.0 != lease.metadata.resource_version {
            self.observed = (lease.metadata.resource_version.clone(), Instant::now());
        }
        let holder = lease.data["spec"]["holderIdentity"]
            .as_str()
            .unwrap_or_default();
        if !holder.is_empty() && holder != self.candidate && self.observed.1.elapsed() < DURATION {
            return Ok(false);
        }
        lease.data = ours;
        self.leases.replace(&lease).await.map(|_| true)
    }
}
