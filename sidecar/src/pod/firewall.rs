//! The nftables rules behind `redirect` capture.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use topicveil_rules::pod::{ADMIN_PORT, REDIRECT_PORT, SIDECAR_UID};

use super::probe;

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

/// Adds these ports in one transaction, so running it again changes nothing and opens no gap.
pub fn install_redirect(ports: &BTreeSet<u16>, sidecar_group: u32) -> Result<(), FirewallError> {
    install(ports, &[SIDECAR_UID], sidecar_group)
}

/// Adds no port, and treats root in the sidecar's group, which the capture step is, like the sidecar.
pub(super) fn install_for_setup(group: u32) -> Result<(), FirewallError> {
    install(&BTreeSet::new(), &[0, SIDECAR_UID], group)
}

fn install(ports: &BTreeSet<u16>, users: &[u32], group: u32) -> Result<(), FirewallError> {
    let has_ipv6 = Path::new("/proc/net/if_inet6").exists();
    let mut command = Command::new("nft");
    let mut nft = command
        .args(["-f", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let rules = rules(ports, users, group, has_ipv6);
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
fn rules(ports: &BTreeSet<u16>, users: &[u32], group: u32, has_ipv6: bool) -> String {
    let sidecar = format!("meta skuid {{ {} }} meta skgid {group}", listed(users));
    let to_admin = format!(
        "{} meta l4proto tcp redirect to :{ADMIN_PORT}",
        probe::HOP_LIMIT
    );
    let (table, probes, exemption) = if has_ipv6 {
        (
            "inet topicveil",
            format!("{sidecar} ip ttl {to_admin}; {sidecar} ip6 hoplimit {to_admin}"),
            format!("{sidecar} dnat ip to ip daddr; {sidecar} dnat ip6 to ip6 daddr"),
        )
    } else {
        (
            "ip topicveil",
            format!("{sidecar} ip ttl {to_admin}"),
            format!("{sidecar} dnat to ip daddr"),
        )
    };
    let elements = match ports.is_empty() {
        true => String::new(),
        false => format!("add element {table} ports {{ {} }}", listed(ports)),
    };
    let redirect = format!("tcp dport @ports redirect to :{REDIRECT_PORT}");
    let probe_address = probe::ADDRESS;
    format!(
        "table {table} {{
            set ports {{ type inet_service; }}
            chain output {{ type nat hook output priority -150; }}
        }}
        {elements}
        flush chain {table} output
        table {table} {{
            chain output {{
                ip daddr {probe_address} {redirect}
                {probes}
                oifname \"lo\" return
                {exemption}
                {redirect}
            }}
        }}\n"
    )
}

fn listed(numbers: impl IntoIterator<Item: ToString>) -> String {
    let numbers: Vec<_> = numbers.into_iter().map(|it| it.to_string()).collect();
    numbers.join(", ")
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
            .arg(rules(&[9092, 9093].into(), &[SIDECAR_UID], 7, has_ipv6))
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
                once.starts_with(table) && once.contains("elements = { 9092, 9093 }"),
                "{once}"
            );
            assert_eq!(once.contains("ip6"), has_ipv6);
            assert_eq!(installed(has_ipv6, 2), once);
        }
    }
}
