//! Where each realm's KDCs are, and which realm a host is in: `[realms]` and `[domain_realm]` of a
//! krb5.conf.

use std::collections::BTreeMap;

use topicveil_rules::split_address;

const DEFAULT_PORT: u16 = 88;
/// Each may take its timeout.
const MAX_KDCS: usize = 16;

pub type Address = (String, u16);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Realms {
    kdcs: BTreeMap<String, Vec<Address>>,
    domains: BTreeMap<String, String>,
}

impl Realms {
    pub fn parse(text: &str) -> Self {
        let mut realms = Self::default();
        let (mut section, mut blocks) = ("", Vec::new());
        let lines = text.trim_start_matches('\u{feff}').split(['\r', '\n']);
        for line in lines.map(str::trim) {
            if line.starts_with(['#', ';']) {
                continue;
            } else if let Some(heading) = line.strip_prefix('[') {
                section = heading.split(']').next().unwrap_or_default();
                blocks.clear();
            } else if line.starts_with('}') {
                blocks.pop();
            } else if let Some((name, value)) = line.split_once('=') {
                // A block's brace may be on the next line.
                let value = value.split_whitespace().next().unwrap_or("{");
                match (section, &blocks[..], name.trim(), value.trim_matches('"')) {
                    (_, _, name, "{") => blocks.push(name),
                    ("realms", &[realm], "kdc", address) => {
                        // One that is not an address, such as a proxy's URL, is passed over.
                        let _ = realms.add_kdc(realm, address);
                    }
                    ("domain_realm", [], domain, realm) => {
                        let entry = realms.domains.entry(domain.to_ascii_lowercase());
                        entry.or_insert_with(|| realm.into());
                    }
                    _ => {}
                }
            }
        }
        realms
    }

    /// `None` if it is not a host with an optional port.
    pub fn add_kdc(&mut self, realm: &str, address: &str) -> Option<()> {
        let address = address.strip_prefix("tcp/").unwrap_or(address);
        let with_port = format!("{address}:{DEFAULT_PORT}");
        let (host, port) = split_address(address).or(split_address(&with_port))?;
        let kdcs = self.kdcs.entry(realm.into()).or_default();
        if kdcs.len() < MAX_KDCS {
            kdcs.push((host.into(), port));
        }
        Some(())
    }

    pub fn kdcs(&self, realm: &str) -> &[Address] {
        let mut listed = self.kdcs.iter();
        let in_any_case = listed.find(|(name, _)| name.eq_ignore_ascii_case(realm));
        let found = self.kdcs.get(realm).or(in_any_case.map(|(_, kdcs)| kdcs));
        found.map_or(&[], Vec::as_slice)
    }

    /// The most specific entry decides.
    pub fn of_host(&self, host: &str) -> Option<&str> {
        let parents = host.match_indices('.');
        let parents = parents.flat_map(|(dot, _)| [&host[dot..], &host[dot + 1..]]);
        let mut names = std::iter::once(host).chain(parents);
        names
            .find_map(|name| self.domains.get(name))
            .map(String::as_str)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_krb5_conf_gives_kdcs_and_domains() {
        let realms = Realms::parse(
            "includedir /etc/krb5.conf.d/\r\n[libdefaults]\r\n kdc = no\r\n[realms]\r\n\
             A.COM = {\r\n # kdc = old\r\n kdc = one.a.com # main\r\n auth_to_local_names = {\r\n\
             kdc = nobody\r\n }\r\n kdc=tcp/[::1]:750\r\n kdc = https://a.com/KdcProxy\r\n }\r\n\
             B.COM =\r {\r kdc = b.com:89\n }\r\n\
             [domain_realm]\r\n .A.com = A.COM\r\n kafka.a.com = B.COM\r\n",
        );
        assert_eq!(
            realms.kdcs("A.COM"),
            [("one.a.com".into(), 88), ("::1".into(), 750)]
        );
        assert_eq!(realms.kdcs("b.com"), [("b.com".into(), 89)]);
        let found = ["x.y.a.com", "b1.kafka.a.com", "a.com"].map(|it| realms.of_host(it));
        assert_eq!(found, [Some("A.COM"), Some("B.COM"), None]);
    }
}
