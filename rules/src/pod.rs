//! What the webhook, the operator's Deployments and the processes inside pods agree on.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use crate::choice::choice;
use crate::split_address;

choice!(Capture { Redirect => "redirect", Loopback => "loopback", });

/// `"true"` on a pod, its template or its workload asks for the sidecar.
pub const INJECT_ANNOTATION: &str = "topicveil.dev/inject";
/// Comma-separated names of KafkaConnections.
pub const CONNECTION_ANNOTATION: &str = "topicveil.dev/connection";
/// A Secret's name or, with several connections, comma-separated `connection=secret` pairs.
pub const CREDENTIALS_ANNOTATION: &str = "topicveil.dev/credentials";
/// A [`Capture`].
pub const CAPTURE_ANNOTATION: &str = "topicveil.dev/capture";
/// Why the workload reads. It counts only where a grant lists it.
pub const PURPOSE_ANNOTATION: &str = "topicveil.dev/purpose";
/// See [`max_batch_size`].
pub const MAX_BATCH_SIZE_ANNOTATION: &str = "topicveil.dev/max-batch-size";
/// `"true"` on a namespace injects every pod in it, with no opt-out.
pub const ENFORCE_LABEL: &str = "topicveil.dev/enforce";
/// Set by the webhook on every injected pod, to the [`Capture`] in use.
pub const SIDECAR_LABEL: &str = "topicveil.dev/sidecar";
/// Set on a monitor's pods, to the name of their TopicMonitor.
pub const MONITOR_LABEL: &str = "topicveil.dev/monitor";

/// Runs `topicveil sidecar`.
pub const SIDECAR_CONTAINER: &str = "topicveil";
/// Runs `topicveil capture`, for [`Capture::Redirect`].
pub const CAPTURE_CONTAINER: &str = "topicveil-capture";
/// The sidecar's user. Its group differs from pod to pod.
pub const SIDECAR_UID: u32 = 15092;
/// Where redirected connections arrive, on loopback.
pub const REDIRECT_PORT: u16 = 15092;
/// Serves `/ready`, `/live` and `/metrics` in all three processes.
pub const ADMIN_PORT: u16 = 15093;

/// The audience of the projected service-account token.
pub const TOKEN_AUDIENCE: &str = "topicveil.dev";
/// That of a token for the data service. The operator takes one only from the service.
pub const SERVICE_AUDIENCE: &str = "service.topicveil.dev";
pub const TOKEN_FOLDER: &str = "/var/run/topicveil/token";
pub const TOKEN_FILE: &str = "token";
/// Holds one folder for each connection that has credentials, named after the connection.
pub const CREDENTIALS_FOLDER: &str = "/var/run/topicveil/credentials";
/// Writable, for the sidecar alone, and kept when it restarts.
pub const STATE_FOLDER: &str = "/var/run/topicveil/state";

/// Base URL of the control API.
pub const OPERATOR_URL_VARIABLE: &str = "TOPICVEIL_OPERATOR";
/// Comma-separated IP addresses of the operator's Service, for a pod whose DNS does not know it.
pub const OPERATOR_ADDRESSES_VARIABLE: &str = "TOPICVEIL_OPERATOR_ADDRESSES";
/// The operator's certificate authority, as PEM.
pub const OPERATOR_CA_VARIABLE: &str = "TOPICVEIL_OPERATOR_CA";
/// Comma-separated names of the KafkaConnections that the pod uses.
pub const CONNECTIONS_VARIABLE: &str = "TOPICVEIL_CONNECTIONS";
/// A [`Capture`].
pub const CAPTURE_VARIABLE: &str = "TOPICVEIL_CAPTURE";
/// The value of [`PURPOSE_ANNOTATION`].
pub const PURPOSE_VARIABLE: &str = "TOPICVEIL_PURPOSE";
/// The value of [`MAX_BATCH_SIZE_ANNOTATION`].
pub const MAX_BATCH_SIZE_VARIABLE: &str = "TOPICVEIL_MAX_BATCH_SIZE";
/// For `topicveil capture`: the sidecar's group, which with [`SIDECAR_UID`] marks its sockets.
pub const SIDECAR_GROUP_VARIABLE: &str = "TOPICVEIL_SIDECAR_GROUP";
/// Comma-separated ports to redirect. Absent if a connection did not exist at admission.
pub const PORTS_VARIABLE: &str = "TOPICVEIL_PORTS";
/// Comma-separated bootstrap addresses, given with [`PORTS_VARIABLE`].
pub const BOOTSTRAP_VARIABLE: &str = "TOPICVEIL_BOOTSTRAP";
/// The image that the webhook named, which another webhook may have rewritten since.
pub const IMAGE_VARIABLE: &str = "TOPICVEIL_IMAGE";
/// Where the sidecar must write the application's hosts file, for [`Capture::Loopback`].
pub const HOSTS_FILE_VARIABLE: &str = "TOPICVEIL_HOSTS_FILE";
/// For `topicveil monitor`: its `TopicMonitorSpec`, as JSON.
pub const MONITOR_SPEC_VARIABLE: &str = "TOPICVEIL_MONITOR";
/// For `topicveil monitor`: its consumer group.
pub const MONITOR_GROUP_VARIABLE: &str = "TOPICVEIL_GROUP";

/// Fits the chart's memory limit.
pub const DEFAULT_MAX_BATCH_SIZE: usize = 24 << 20;

/// The most bytes in a batch that a proxy inspects, from a size such as `64Mi`, `50MB` or `67108864`.
/// It is rounded up to whole MiB.
pub fn max_batch_size(text: &str) -> Result<usize, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let number = text.trim_end_matches(char::is_alphabetic);
    let scale = match &text[number.len()..] {
        "" => Some(1),
        "m" | "mb" => Some(1_000_000),
        "mi" | "mib" => Some(1 << 20),
        _ => None,
    };
    let bytes = number.trim().parse::<usize>().ok().zip(scale);
    let bytes = bytes.and_then(|(number, scale)| number.checked_mul(scale));
    let bytes = bytes.filter(|it| (1_000_000..=512 << 20).contains(it));
    let bytes = bytes.ok_or("write a whole number of MiB from 1Mi to 512Mi, such as 64Mi")?;
    Ok(bytes.next_multiple_of(1 << 20))
}

/// Where [`Capture::Loopback`] points a bootstrap host. Each has an address of its own, so that
/// two connections can use one port. Running pods depend on this never changing.
pub fn loopback_address(host: &str) -> Ipv4Addr {
    const FNV_OFFSET: u32 = 0x811c_9dc5;
    const FNV_PRIME: u32 = 0x0100_0193;
    let name = plain_name(host);
    let hash = service_of(&name)
        .unwrap_or(&name)
        .bytes()
        .fold(FNV_OFFSET, |hash, byte| {
            (hash ^ u32::from(byte)).wrapping_mul(FNV_PRIME)
        });
    let [high, middle, low, _] = hash.to_be_bytes();
    Ipv4Addr::new(127, 1 + high % 254, middle, low)
}

/// The hosts-file lines for `host:port` entries, with the other spellings of a Service's name.
pub fn loopback_aliases(bootstrap: &[String]) -> Vec<(Ipv4Addr, Vec<String>)> {
    let mut aliases = BTreeMap::<_, Vec<String>>::new();
    for (host, _) in bootstrap
        .iter()
        .filter_map(|address| split_address(address))
    {
        if host.parse::<IpAddr>().is_ok() {
            continue;
        }
        let names = aliases.entry(loopback_address(host)).or_default();
        let name = plain_name(host);
        if let Some(service) = service_of(&name) {
            names.extend(["", ".svc", ".svc.cluster.local"].map(|end| format!("{service}{end}")));
        }
        names.push(name);
        names.sort();
        names.dedup();
    }
    aliases.into_iter().collect()
}

fn plain_name(host: &str) -> String {
    host.trim_end_matches('.').to_ascii_lowercase()
}

/// `kafka.prod` of `kafka.prod.svc.cluster.local`.
fn service_of(name: &str) -> Option<&str> {
    let service = name
        .strip_suffix(".svc")
        .or_else(|| Some(name.split_once(".svc.")?.0))?;
    service.contains('.').then_some(service)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_size_is_read_as_people_write_it() {
        for text in ["64Mi", " 64 MiB", "64mi", "67108864", "67M", "67MB"] {
            assert_eq!(max_batch_size(text), Ok(64 << 20), "{text}");
        }
        for text in [
            "",
            "64",
            "0Mi",
            "513Mi",
            "1Gi",
            "-1Mi",
            "1.5Mi",
            "64Mé",
            "99999999999999999M",
        ] {
            assert!(max_batch_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn every_spelling_of_a_service_shares_one_address_that_never_changes() {
        let bootstrap = [
            "Kafka.kafka.svc:9092",
            "kafka.kafka.svc.cluster.local.:9093",
            "10.0.0.1:1",
        ];
        let names = [
            "kafka.kafka",
            "kafka.kafka.svc",
            "kafka.kafka.svc.cluster.local",
        ];
        assert_eq!(
            loopback_aliases(&bootstrap.map(String::from)),
            [(
                Ipv4Addr::new(127, 249, 17, 15),
                names.map(String::from).to_vec()
            )]
        );
        assert_ne!(
            loopback_address("kafka.audit.svc"),
            loopback_address("kafka.kafka.svc")
        );
    }
}
