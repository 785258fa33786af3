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

/// Empty if DNS answers that there is no such name, and an error only if DNS fails.
pub async fn resolve_if_known(address: &Address) -> io::Result<Vec<SocketAddr>> {
    let mut found = resolve(address).await;
    // For a missing Service the resolver goes on to ask servers outside the cluster, and reports
    // their failure in place of the cluster's answer.
    if found.as_ref().is_err_and(|error| !is_unknown_name(error))
        && let Ok(settings) = tokio::fs::read_to_string("/etc/resolv.conf").await
        && let Some(name) = full_service_name(&address.host, &settings)
    {
        found = look_up(&name, address.port).await;
    }
    match found {
        Err(error) if is_unknown_name(&error) => Ok(Vec::new()),
        other => other,
    }
}

/// The standard library keeps only the text of glibc's EAI_NONAME and EAI_NODATA.
fn is_unknown_name(error: &io::Error) -> bool {
    let text = error.to_string();
    text.ends_with("not known") || text.ends_with("No address associated with hostname")
}

/// `kafka.prod.svc.cluster.local.` for `kafka.prod.svc`, if the pod searches the cluster's domain.
fn full_service_name(host: &str, settings: &str) -> Option<String> {
    let service = host.strip_suffix(".svc")?;
    let domain = words_of("search", settings).find(|it| it.starts_with("svc."))?;
    Some(format!("{service}.{}.", domain.trim_end_matches('.')))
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
    let ndots = words_of("options", settings)
        .find_map(|option| option.strip_prefix("ndots:")?.parse().ok());
    let searched = words_of("search", settings)
        .map(|domain| format!("{host}.{}.", domain.trim_end_matches('.')));
    let mut names: Vec<String> = searched.collect();
    let is_tried_first = host.matches('.').count() >= ndots.unwrap_or(1);
    names.insert(
        if is_tried_first { 0 } else { names.len() },
        format!("{host}."),
    );
    names
}

fn words_of<'a>(keyword: &str, settings: &'a str) -> impl Iterator<Item = &'a str> {
    let line = settings
        .lines()
        .rfind(|line| line.split_whitespace().next() == Some(keyword));
    line.unwrap_or_default().split_whitespace().skip(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_name_that_does_not_exist_is_no_failure_of_dns() {
        // The resolver asks no server about an empty label.
        let address = Address::parse("no..name:9092").unwrap();
        assert_eq!(resolve_if_known(&address).await.unwrap(), []);
    }

    #[test]
    fn only_a_service_has_a_full_name_in_the_clusters_domain() {
        let settings = "search shop.svc.corp.local svc.corp.local corp.local\n";
        let name = full_service_name("kafka.prod.svc", settings);
        assert_eq!(name.as_deref(), Some("kafka.prod.svc.corp.local."));
        assert_eq!(full_service_name("kafka.example", settings), None);
        assert_eq!(full_service_name("kafka.prod.svc", "search corp\n"), None);
    }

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
