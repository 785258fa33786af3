//! The sidecar in a pod: several connections, and one of two ways to capture their traffic.

mod families;
mod firewall;
pub mod health;
mod loopback;
mod probe;
mod redirect;
mod self_test;
mod setup;

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use topicveil_api::{Credentials, Warning};
use topicveil_rules::pod::{CREDENTIALS_FOLDER, Capture, STATE_FOLDER};
use topicveil_runtime::Inspector;

pub use firewall::{FirewallError, install_redirect};
pub use setup::{CaptureSetup, wait_for_connections, wait_for_ports};

use crate::cluster::Cluster;
use crate::ports::Ports;
use crate::server::Server;
use loopback::Loopback;
use redirect::Redirect;

const BROKER_PORTS: RangeInclusive<u16> = 15100..=15599;
const CHECK_INTERVAL: Duration = Duration::from_secs(15);

const CONNECTION_MISSING: &str = "ConnectionMissing";
const PORTS_NOT_CAPTURED: &str = "PortsNotCaptured";
const NAME_NOT_CAPTURED: &str = "NameNotCaptured";
const CAPTURE_UNPROVEN: &str = "CaptureUnproven";
const BYPASSABLE: &str = "Bypassable";

pub struct SidecarOptions {
    /// The pod's own come first.
    pub connections: Vec<String>,
    pub capture: Capture,
    /// Where to write the application's hosts file, for `loopback`.
    pub hosts_file: Option<PathBuf>,
    /// The most bytes in a batch that is inspected: as sent, decompressed or rewritten.
    pub max_batch_size: usize,
}

pub struct Sidecar {
    server: Arc<Server>,
}

enum Capturing {
    Redirect(Redirect),
    Loopback(Loopback),
}

/// Traffic that could pass the sidecar, or that it cannot serve.
struct CaptureGap {
    reason: &'static str,
    message: String,
    /// None of a connection's traffic is covered, so the application must not start.
    is_total: bool,
}

impl Sidecar {
    /// `ready` turns true, for good, once every connection exists and is captured.
    pub fn start(
        inspector: Arc<Inspector>,
        options: SidecarOptions,
        ready: watch::Sender<bool>,
    ) -> io::Result<Self> {
        let cluster = |name: &String| {
            let folder = Path::new(CREDENTIALS_FOLDER).join(name);
            let journal = Path::new(STATE_FOLDER).join(format!(
                "producers-{:x}",
                crc_fast::crc64_nvme(name.as_bytes())
            ));
            Cluster::new(
                name,
                inspector.clone(),
                folder.exists().then_some(folder),
                Some(journal),
            )
        };
        let clusters: Arc<[Arc<Cluster>]> = options.connections.iter().map(cluster).collect();
        let file = Path::new(STATE_FOLDER).join("ports");
        let ports = Ports::new((Ipv4Addr::LOCALHOST, 0).into(), BROKER_PORTS, Some(file));
        let has_ipv6 = families::has_ipv6_address();
        let server = Server::new(
            inspector,
            ports.also_on(has_ipv6.then_some(Ipv6Addr::LOCALHOST.into())),
            Some(families::advertised_host(has_ipv6, &clusters)),
            options.max_batch_size,
        );
        server.ports.restore(&server, &clusters);
        let capturing = match options.capture {
            Capture::Redirect => Capturing::Redirect(Redirect::listen(&server, &clusters)?),
            Capture::Loopback => Capturing::Loopback(Loopback::new(options.hosts_file)),
        };
        tokio::spawn(watch_capture(server.clone(), clusters, capturing, ready));
        Ok(Self { server })
    }

    /// Answers the requests that the application has sent, and publishes the last events.
    pub async fn drain(self) {
        self.server.drain().await;
    }
}

async fn watch_capture(
    server: Arc<Server>,
    clusters: Arc<[Arc<Cluster>]>,
    mut capturing: Capturing,
    ready: watch::Sender<bool>,
) {
    let mut policies = server.inspector.policies();
    while !server.is_draining() {
        let mut gaps = match &mut capturing {
            Capturing::Redirect(redirect) => redirect.gaps(&server, &clusters).await,
            Capturing::Loopback(loopback) => loopback.capture(&server, &clusters).await,
        };
        if server.is_draining() {
            return;
        }
        for Cluster { name, .. } in clusters.iter().map(Arc::as_ref) {
            if server.inspector.connection(name).is_none() {
                let message = format!("the KafkaConnection {name} does not exist: apply it");
                gaps.push(CaptureGap {
                    reason: CONNECTION_MISSING,
                    message,
                    is_total: true,
                });
            }
        }
        if let Capturing::Loopback(_) = capturing {
            gaps.extend(clusters.iter().filter_map(|it| without_login(it)));
        }
        show(&server.inspector, &gaps);
        if !gaps.iter().any(|gap| gap.is_total) && !ready.send_replace(true) {
            tracing::info!("the sidecar is ready");
        }
        tokio::select! {
            _ = policies.changed() => {}
            () = server.ports.changed.notified() => {}
            () = tokio::time::sleep(CHECK_INTERVAL) => {}
        }
    }
}

/// Loopback holds only if the brokers want a login that the sidecar alone has. `topicveil status`
/// sees whether the pod names a Secret, but only the sidecar sees what is in it.
fn without_login(cluster: &Cluster) -> Option<CaptureGap> {
    let (auth, name) = (&cluster.auth, &cluster.name);
    let has_tls = cluster.connection()?.tls.is_some();
    let logs_in = |it: Credentials| it.login.is_some() || (has_tls && it.identity.is_some());
    (auth.has_secret() && !auth.credentials().is_ok_and(logs_in)).then(|| CaptureGap {
        reason: BYPASSABLE,
        message: format!(
            "loopback captures only the names of connection {name}, and the pod's Secret holds no \
             login for its brokers: use redirect, or give the brokers' credentials to the sidecar alone"
        ),
        is_total: false,
    })
}

fn show(inspector: &Inspector, gaps: &[CaptureGap]) {
    for reason in [
        CONNECTION_MISSING,
        PORTS_NOT_CAPTURED,
        NAME_NOT_CAPTURED,
        CAPTURE_UNPROVEN,
        BYPASSABLE,
    ] {
        let gaps = gaps.iter().filter(|gap| gap.reason == reason);
        let message = gaps
            .map(|gap| gap.message.as_str())
            .collect::<Vec<_>>()
            .join("; ");
        if message.is_empty() {
            inspector.clear_warning(reason);
        } else {
            inspector.set_warning(Warning {
                reason: reason.into(),
                message,
            });
        }
    }
}
