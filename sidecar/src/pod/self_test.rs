//! Proves that `redirect` captures a connection to each bootstrap address.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use tokio::time::timeout;

use super::{CAPTURE_UNPROVEN, CaptureGap, NAME_NOT_CAPTURED, PORTS_NOT_CAPTURED, health, probe};
use crate::cluster::Cluster;
use crate::net::{self, Address};

/// Each test asks DNS, so one that has passed is not repeated at every check.
const PASS_LIFETIME: Duration = Duration::from_secs(60);

/// When each address last passed.
#[derive(Default)]
pub struct SelfTest(HashMap<Address, Instant>);

enum Outcome {
    Captured,
    /// The application cannot dial it either.
    Unreachable,
    /// It is an address of this pod.
    Local,
    OpenPort(u16),
    Unproven(String),
}

impl SelfTest {
    pub async fn gaps(&mut self, clusters: &[Arc<Cluster>]) -> Vec<CaptureGap> {
        self.0.retain(|_, at| at.elapsed() < PASS_LIFETIME);
        let due = clusters.iter().flat_map(|cluster| {
            let due = cluster.bootstrap().into_iter();
            due.filter(|it| !self.0.contains_key(it))
                .map(move |address| async move { (cluster, test(&address).await, address) })
        });
        let outcomes = join_all(due).await;
        let mut gaps = Vec::new();
        for (cluster, outcome, address) in &outcomes {
            let open = outcomes.iter().filter(|(other, outcome, _)| {
                other.name == cluster.name && matches!(outcome, Outcome::OpenPort(_))
            });
            let (reason, message) = match outcome {
                Outcome::Captured => {
                    self.0.insert(address.clone(), Instant::now());
                    continue;
                }
                Outcome::Unreachable => continue,
                // The check of the connection's ports reports this one.
                Outcome::OpenPort(port) if *port == address.port => continue,
                Outcome::OpenPort(port) => (
                    PORTS_NOT_CAPTURED,
                    format!(
                        "the application can reach {address} without the sidecar, since the \
                         cluster's network sends it to port {port}: list that in the \
                         KafkaConnection's `ports`, then recreate the pod"
                    ),
                ),
                Outcome::Local => (
                    NAME_NOT_CAPTURED,
                    format!(
                        "the application can reach {address} without the sidecar, since that is \
                         this pod itself: run the broker in another pod"
                    ),
                ),
                Outcome::Unproven(cause) => (
                    CAPTURE_UNPROVEN,
                    format!(
                        "cannot tell whether connections to {address} are captured ({cause}): \
                         check DNS, the Service's endpoints and other NAT rules in the pod"
                    ),
                ),
            };
            gaps.push(CaptureGap {
                reason,
                message,
                is_total: open.count() == cluster.bootstrap().len(),
            });
        }
        gaps
    }
}

/// The first failure among the addresses that it resolves to.
async fn test(address: &Address) -> Outcome {
    let Ok(resolved) = timeout(probe::TIMEOUT, net::resolve(address)).await else {
        return Outcome::Unproven("DNS does not answer".into());
    };
    let mut outcome = Outcome::Unreachable;
    for dialled in resolved.into_iter().flatten() {
        match test_one(dialled).await {
            Ok(Outcome::Captured) => outcome = Outcome::Captured,
            Ok(failure) => return failure,
            // The pod has no address of that family.
            Err(error)
                if [ErrorKind::NetworkUnreachable, ErrorKind::AddrNotAvailable]
                    .contains(&error.kind()) => {}
            Err(error) => return Outcome::Unproven(error.to_string()),
        }
    }
    outcome
}

async fn test_one(dialled: SocketAddr) -> io::Result<Outcome> {
    let (seen, stream) = probe::dial(dialled).await?;
    if seen.ip().is_loopback() || seen.ip() == stream.local_addr()?.ip() {
        return Ok(Outcome::Local);
    }
    if !timeout(probe::TIMEOUT, health::passes_on(stream, "live")).await?? {
        return Err(io::Error::other("something else answers"));
    }
    let is_captured = probe::reaches_sidecar((probe::ADDRESS, seen.port()).into()).await;
    Ok(match is_captured {
        true => Outcome::Captured,
        false => Outcome::OpenPort(seen.port()),
    })
}
