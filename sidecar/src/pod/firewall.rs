//! The nftables rules behind `redirect` capture.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::{Command, Stdio};

use topicveil_api::Control;
use topicveil_rules::pod::{REDIRECT_PORT, SIDECAR_UID};

/// Is redirected even for the sidecar, which dials it to learn whether a port is captured.
pub(super) const PROBE_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 0, 150, 92);

#[derive(Debug, thiserror::Error)]
pub enum FirewallError {
    #[error("cannot run nft: {0}")]
    Run(#[from] io::Error),
    #[error(
        "nft refused the rules, which need NET_ADMIN and a kernel with nftables NAT; where those \
         are missing, annotate the pod with topicveil.dev/capture: loopback\n{0}"
    )]
    Refused(String),
}

/// The ports of these connections, once all of them exist.
pub async fn wait_for_ports(control: &dyn Control, connections: &[String]) -> BTreeSet<u16> {
    let mut policies = control.policies();
    loop {
        if let Some(policy) = policies.borrow_and_update().clone() {
            let find = |name: &String| policy.connections.iter().find(|known| known.name == *name);
            match connections.iter().find(|name| find(name).is_none()) {
                Some(name) => tracing::warn!("waiting for the KafkaConnection {name}: apply it"),
                None => {
                    let found = connections.iter().filter_map(find);
                    return found
                        .flat_map(|connection| connection.ports.iter().copied())
                        .collect();
                }
            }
        }
        if policies.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
    }
}

/// Replaces the rules in one transaction, so running it again changes nothing and opens no gap.
pub fn install_redirect(ports: &BTreeSet<u16>, sidecar_group: u32) -> Result<(), FirewallError> {
    let has_ipv6 = Path::new("/proc/net/if_inet6").exists();
    let mut command = Command::new("nft");
    let mut nft = command
        .args(["-f", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let rules = rules(ports, sidecar_group, has_ipv6);
    let written = nft
        .stdin
        .take()
        .map_or(Ok(()), |mut input| input.write_all(rules.as_bytes()));
    let output = nft.wait_with_output()?;
    if !output.status.success() {
        return Err(FirewallError::Refused(
            String::from_utf8_lossy(&output.stderr).trim().into(),
        ));
    }
    Ok(written?)
}

/// Meshes hook in at priority -100, and the first translation of a connection is the only one. So
/// the sidecar's own connections are translated to themselves: left alone, they would enter the
/// mesh's proxy, whose connection would be redirected here again.
///
/// The sidecar is known by its group as well as its user. The group is random for each pod, so no
/// image can have it.
fn rules(ports: &BTreeSet<u16>, group: u32, has_ipv6: bool) -> String {
    let ports = ports
        .iter()
        .map(u16::to_string)
        .collect::<Vec<_>>()
        .join(", ");
    let redirect = format!("tcp dport {{ {ports} }} redirect to :{REDIRECT_PORT}");
    let sidecar = format!("meta skuid {SIDECAR_UID} meta skgid {group}");
    let (table, exemption) = if has_ipv6 {
        let both = format!("{sidecar} dnat ip to ip daddr; {sidecar} dnat ip6 to ip6 daddr");
        ("table inet topicveil", both)
    } else {
        ("table ip topicveil", format!("{sidecar} dnat to ip daddr"))
    };
    format!(
        "{table}
        delete {table}
        {table} {{
            chain output {{
                type nat hook output priority -150
                ip daddr {PROBE_ADDRESS} {redirect}
                oifname \"lo\" return
                {exemption}
                {redirect}
            }}
        }}\n"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What nft lists after taking the rules this many times, in a network namespace of its own.
    fn installed(has_ipv6: bool, times: usize) -> String {
        let install = r#"echo "$0" | /usr/sbin/nft -f - && "#.repeat(times);
        let output = Command::new("unshare")
            .args(["--map-root-user", "--net", "sh", "-c"])
            .arg(install + "/usr/sbin/nft list ruleset")
            .arg(rules(&[9092, 9093].into(), 7, has_ipv6))
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    #[test]
    fn the_rules_cover_the_families_present_and_a_second_run_changes_nothing() {
        for (has_ipv6, table) in [
            (true, "table inet topicveil"),
            (false, "table ip topicveil"),
        ] {
            let once = installed(has_ipv6, 1);
            assert!(
                once.starts_with(table) && once.contains("{ 9092, 9093 } redirect"),
                "{once}"
            );
            assert_eq!(once.contains("ip6"), has_ipv6);
            assert_eq!(installed(has_ipv6, 2), once);
        }
    }
}
