use std::io;
use std::net::SocketAddr;

use tokio::net::lookup_host;
use topicveil_rules::pod::loopback_address;

use super::Address;

/// Where a broker really is, even if `loopback` capture has pointed its name at the sidecar.
pub async fn resolve(address: &Address) -> io::Result<Vec<SocketAddr>> {
    let found = look_up(&address.host, address.port).await?;
    if !is_alias(&address.host, &found) {
        return Ok(found);
    }
    // A name that ends in a dot matches no line of the hosts file, and so goes to DNS.
    let settings = tokio::fs::read_to_string("/etc/resolv.conf").await?;
    for name in absolute_names(&address.host, &settings) {
        if let Ok(found) = look_up(&name, address.port).await
            && !is_alias(&address.host, &found)
        {
            return Ok(found);
        }
    }
    Err(io::Error::new(
        io::ErrorKind::NotFound,
        "DNS does not know the name",
    ))
}

/// Whether the hosts file points this name at the sidecar.
pub async fn is_aliased(host: &str) -> bool {
    look_up(host, 0)
        .await
        .is_ok_and(|found| is_alias(host, &found))
}

async fn look_up(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    Ok(lookup_host((host, port)).await?.collect())
}

fn is_alias(host: &str, found: &[SocketAddr]) -> bool {
    // A Service's short name is an alias too, and has the address of its long one.
    let aliases = [
        loopback_address(host),
        loopback_address(&format!("{host}.svc")),
    ];
    found
        .iter()
        .any(|found| aliases.iter().any(|alias| found.ip() == *alias))
}

/// The names that the system's resolver would try, in its order.
fn absolute_names(host: &str, settings: &str) -> Vec<String> {
    let words_of = |keyword| {
        let line = settings
            .lines()
            .rfind(|line| line.split_whitespace().next() == Some(keyword));
        line.unwrap_or_default().split_whitespace().skip(1)
    };
    let ndots = words_of("options").find_map(|option| option.strip_prefix("ndots:")?.parse().ok());
    let searched =
        words_of("search").map(|domain| format!("{host}.{}.", domain.trim_end_matches('.')));
    let mut names: Vec<String> = searched.collect();
    let is_tried_first = host.matches('.').count() >= ndots.unwrap_or(1);
    names.insert(
        if is_tried_first { 0 } else { names.len() },
        format!("{host}."),
    );
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn search_domains_come_first_for_a_name_with_few_dots() {
        let settings = "search shop.svc.cluster.local cluster.local.\nnameserver 10.0.0.1\n";
        let searched = [
            "kafka.svc.shop.svc.cluster.local.",
            "kafka.svc.cluster.local.",
        ];
        let in_a_pod = absolute_names("kafka.svc", &format!("{settings}options ndots:5\n"));
        assert_eq!(in_a_pod, [searched[0], searched[1], "kafka.svc."]);
        assert_eq!(
            absolute_names("kafka.svc", settings),
            ["kafka.svc.", searched[0], searched[1]]
        );
    }
}
