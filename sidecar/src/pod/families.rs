//! Which address the application is given for the brokers, in IPv4, IPv6 and dual-stack pods.

use std::net::Ipv4Addr;
use std::sync::Arc;

use rustls::pki_types::ServerName;
use rustls::server::ParsedCertificate;
use topicveil_api::Identity;

use crate::cluster::Cluster;

/// The kubelet's hosts file gives it in both families.
const LOCALHOST: &str = "localhost";

/// A link-local address does not count, since most IPv4 pods have one.
pub fn has_ipv6_address() -> bool {
    let addresses = std::fs::read_to_string("/proc/net/if_inet6").unwrap_or_default();
    let is_global = |line: &str| line.split_whitespace().nth(3) == Some("00");
    addresses.lines().any(is_global)
}

/// Clients that resolve with AI_ADDRCONFIG, as librdkafka does, refuse 127.0.0.1 in a pod with no
/// IPv4. But one that keeps TLS refuses a name that the listener's certificate lacks.
pub fn advertised_host(has_ipv6: bool, clusters: &[Arc<Cluster>]) -> String {
    let mut listeners = clusters
        .iter()
        .filter_map(|it| it.auth.credentials().ok()?.listener);
    if has_ipv6 && listeners.all(|it| names_localhost(&it).is_some()) {
        LOCALHOST.into()
    } else {
        Ipv4Addr::LOCALHOST.to_string()
    }
}

fn names_localhost(identity: &Identity) -> Option<()> {
    let (chain, _) = identity.to_der().ok()?;
    let certificate = ParsedCertificate::try_from(chain.first()?).ok()?;
    let name = ServerName::try_from(LOCALHOST).ok()?;
    rustls::client::verify_server_name(&certificate, &name).ok()
}
