//! Proves that `redirect` captures a connection to each address that the application may dial.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use tokio::time::timeout;

use super::{CAPTURE_UNPROVEN, CaptureGap, NAME_NOT_CAPTURED, PORTS_NOT_CAPTURED, health, probe};
use crate::net::{self, Address};

/// Each test asks DNS, so one that has passed is not repeated at every check.
const BOOTSTRAP_INTERVAL: Duration = Duration::from_secs(60);
/// Brokers are many, and few applications dial one by its own name.
const BROKER_INTERVAL: Duration = Duration::from_secs(600);
const AT_ONCE: usize = 8;

/// When each address is due again.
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
    /// For one connection. Its bootstrap hosts are tried on all of its `ports`, of which the
    /// firewall lacks the `open` ones.
    pub async fn gaps(
        &mut self,
        bootstrap: &[Address],
        ports: &[u16],
        open: &[u16],
        brokers: Vec<Address>,
    ) -> Vec<CaptureGap> {
        self.0.retain(|_, due| *due > Instant::now());
        let mut wanted: HashMap<_, _> = brokers
            .into_iter()
            .map(|it| (it, BROKER_INTERVAL))
            .collect();
        for Address { host, .. } in bootstrap {
            let on_each = ports.iter().map(|&port| Address {
                host: host.clone(),
                port,
            });
            wanted.extend(on_each.map(|it| (it, BOOTSTRAP_INTERVAL)));
        }
        wanted.retain(|address, _| !self.0.contains_key(address));
        let tests = stream::iter(wanted)
            .map(|(address, interval)| async move { (test(&address).await, address, interval) });
        let outcomes: Vec<_> = tests.buffer_unordered(AT_ONCE).collect().await;
        let is_open = |listed: &Address| {
            let mut own = outcomes.iter().filter(|(_, address, _)| address == listed);
            open.contains(&listed.port)
                || own.any(|(outcome, ..)| matches!(outcome, Outcome::OpenPort(_)))
        };
        let is_total = bootstrap.iter().all(is_open);
        let mut gaps = Vec::new();
        for (outcome, address, interval) in outcomes {
            match describe(&outcome, &address) {
                Some((reason, message)) => gaps.push(CaptureGap {
                    reason,
                    message,
                    is_total,
                }),
                // Its Service may be made at any moment.
                None if bootstrap.contains(&address) && !matches!(outcome, Outcome::Captured) => {}
                None => drop(self.0.insert(address, Instant::now() + interval)),
            }
        }
        // The warning changes only when they do.
        gaps.sort_by(|one, other| one.message.cmp(&other.message));
        gaps
    }
}

/// The reason and message of a warning.
fn describe(outcome: &Outcome, address: &Address) -> Option<(&'static str, String)> {
    Some(match outcome {
        Outcome::Captured | Outcome::Unreachable => return None,
        // The check of the connection's ports reports this one.
        Outcome::OpenPort(port) if *port == address.port => return None,
        Outcome::OpenPort(port) => (
            PORTS_NOT_CAPTURED,
            format!(
                "the application can reach {address} without the sidecar, since the cluster's \
                 network sends it to port {port}: list that in the KafkaConnection's `ports`, then \
                 recreate the pod"
            ),
        ),
        Outcome::Local => (
            NAME_NOT_CAPTURED,
            format!(
                "the application can reach {address} without the sidecar, since that is this pod \
                 itself: run the broker in another pod"
            ),
        ),
        Outcome::Unproven(cause) => (
            CAPTURE_UNPROVEN,
            format!(
                "cannot tell whether connections to {address} are captured ({cause}): check DNS, \
                 the Service's endpoints and other NAT rules in the pod"
            ),
        ),
    })
}

/// The first failure among the addresses that it resolves to.
async fn test(address: &Address) -> Outcome {
    let resolved = match timeout(probe::TIMEOUT, net::resolve_if_known(address)).await {
        Ok(Ok(resolved)) => resolved,
        Ok(Err(error)) => return Outcome::Unproven(error.to_string()),
        Err(_) => return Outcome::Unproven("DNS does not answer".into()),
    };
    let mut outcome = Outcome::Unreachable;
    for dialled in resolved {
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
