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

/// Loopback does not count, as it does not for AI_ADDRCONFIG.
pub fn has_ipv4_address() -> bool {
    let read = std::fs::read_to_string;
    match read("/proc/net/fib_trie") {
        Ok(trie) => lists_own_address(&trie),
        // A sandbox may show only the routes.
        Err(_) => read("/proc/net/route").is_ok_and(|routes| lists_route_out(&routes)),
    }
}

/// Each address is followed by a line for each of its routes.
fn lists_own_address(trie: &str) -> bool {
    let mut address: Option<Ipv4Addr> = None;
    trie.lines().map(str::trim).any(|line| {
        if let Some(text) = line.strip_prefix("|-- ") {
            address = text.parse().ok();
        }
        line == "/32 host LOCAL" && address.is_some_and(|it| !it.is_loopback())
    })
}

fn lists_route_out(routes: &str) -> bool {
    let mut devices = routes.lines().filter_map(|it| it.split_whitespace().next());
    devices.any(|it| !["Iface", "lo"].contains(&it))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_loopback_nor_a_route_to_another_host_is_an_ipv4_address() {
        let without =
            "Main:\n  |-- 10.0.0.1\n     /32 link UNICAST\n  |-- 127.0.0.1\n     /32 host LOCAL\n";
        assert!(!lists_own_address(without));
        let own = "  |-- 10.0.0.7\n     /32 link UNICAST\n     /32 host LOCAL\n";
        assert!(lists_own_address(&format!("{without}{own}")));

        let without = "Iface\tDestination\nlo\t0000007F\n";
        assert!(!lists_route_out(without));
        assert!(lists_route_out(&format!("{without}eth0\t00000000\n")));
    }
}
