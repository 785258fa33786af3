//! The addresses of the operator's Service, for pods that cannot look them up.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::net::lookup_host;
use tokio::sync::watch;

use crate::Settings;

const INTERVAL: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(1);

/// Separated by commas, and empty until DNS has answered.
pub fn follow(settings: &Settings) -> watch::Receiver<String> {
    let (sender, addresses) = watch::channel(String::new());
    let host = settings.host();
    tokio::spawn(async move {
        while !sender.is_closed() {
            let found = lookup_host((host.as_str(), 0)).await.into_iter().flatten();
            let found: BTreeSet<String> = found.map(|it| it.ip().to_string()).collect();
            if found.is_empty() {
                tokio::time::sleep(RETRY).await;
            } else {
                sender.send_replace(Vec::from_iter(found).join(","));
                tokio::time::sleep(INTERVAL).await;
            }
        }
    });
    addresses
}
