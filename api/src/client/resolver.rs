//! Finds the operator from a pod that cannot ask the cluster's DNS, as under `dnsPolicy: Default`.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use tokio::net::lookup_host;
use tokio::time::timeout;

/// Well inside the time to connect.
const DNS_TIMEOUT: Duration = Duration::from_secs(1);

/// DNS comes first, since a Service that is made again has a new address.
pub struct OperatorResolver {
    /// As they were when the pod was admitted.
    pub addresses: Vec<IpAddr>,
}

impl Resolve for OperatorResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let given: Vec<SocketAddr> = self.addresses.iter().map(|&it| (it, 0).into()).collect();
        Box::pin(async move {
            let name = name.as_str();
            let limit = if given.is_empty() {
                Duration::MAX
            } else {
                DNS_TIMEOUT
            };
            let found = timeout(limit, lookup_host((name, 0))).await;
            let mut found: Vec<_> = found.into_iter().flatten().flatten().collect();
            found.retain(|it| !given.contains(it));
            found.extend(given);
            if found.is_empty() {
                let message = format!(
                    "DNS does not know {name}: check that the operator is installed, and that this \
                     pod's dnsPolicy and NetworkPolicies let it ask the cluster's DNS"
                );
                return Err(io::Error::other(message).into());
            }
            Ok(Box::new(found.into_iter()) as Addrs)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_unknown_name_gives_the_admitted_address_or_says_what_to_check() {
        // The system's resolver asks no server about an empty label.
        let resolve =
            |addresses| OperatorResolver { addresses }.resolve("no..name".parse().unwrap());
        let given = IpAddr::from([127, 0, 0, 7]);
        let found: Vec<_> = resolve(vec![given]).await.unwrap().collect();
        assert_eq!(found, [SocketAddr::new(given, 0)]);
        let message = resolve(Vec::new()).await.err().unwrap().to_string();
        assert!(message.contains("no..name") && message.contains("dnsPolicy"));
    }
}
