//! A Kerberos client that logs in with a keytab (RFC 4120), and SASL's GSSAPI on top of it.
//!
//! MIT's library takes its settings from the process's environment and files, which gives an
//! operator one identity for all its connections. Here each login has its own, in memory.

mod der;
mod gssapi;
mod kdc;
mod key;
mod keytab;
mod realms;
mod ticket;
mod tickets;

use std::cmp::Reverse;
use std::fmt;

pub(super) use gssapi::Gssapi;
pub(super) use tickets::Tickets;

use super::{CredentialsError, SecretData};
use key::Key;
use keytab::Entry;
use realms::Realms;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kerberos {
    principal: Principal,
    /// The newest and strongest first.
    keys: Vec<Key>,
    /// The first name of the brokers' principals.
    service: String,
    realms: Realms,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Principal {
    names: Vec<String>,
    realm: String,
}

impl fmt::Display for Principal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}@{}", self.names.join("/"), self.realm)
    }
}

impl Kerberos {
    pub(super) fn parse(data: &SecretData) -> Result<Self, CredentialsError> {
        let invalid = |message: &str| CredentialsError(message.into());
        let entries = keytab::parse(find_keytab(data)?).filter(|it| !it.is_empty());
        let mut entries = entries.ok_or_else(|| {
            invalid("`keytab` is not a keytab with keys: add the file itself, with --from-file")
        })?;
        let principal = choose_principal(&entries, data.text("principal").map(str::trim))?;
        entries.retain(|it| it.principal == principal);
        entries.sort_by_key(|it| Reverse((it.version, it.key.as_ref().map(|key| key.kind))));
        let keys: Vec<_> = entries.into_iter().filter_map(|it| it.key).collect();
        if keys.is_empty() {
            return Err(CredentialsError(format!(
                "the keytab has no key for {principal} of a supported type: \
                 export one with aes256-cts-hmac-sha1-96 or aes128-cts-hmac-sha1-96"
            )));
        }

        let mut realms = Realms::parse(data.text("krb5.conf").unwrap_or_default());
        let listed = data.text("kdc").unwrap_or_default().replace(',', " ");
        for address in listed.split_whitespace() {
            let added = realms.add_kdc(&principal.realm, address);
            added.ok_or_else(|| invalid("`kdc` must be a list of `host` or `host:port`"))?;
        }
        if realms.kdcs(&principal.realm).is_empty() {
            return Err(CredentialsError(format!(
                "add `kdc` to the credentials, or a `krb5.conf` that lists a kdc for {} under \
                 [realms]: KDCs are not looked up in DNS",
                principal.realm
            )));
        }
        Ok(Self {
            principal,
            keys,
            service: data.text("serviceName").map_or("kafka", str::trim).into(),
            realms,
        })
    }
}

/// `kubectl create secret --from-file=shop.keytab` names the entry after the file.
pub(super) fn find_keytab(data: &SecretData) -> Result<&[u8], CredentialsError> {
    let named: Vec<_> = data.names().filter(|it| it.ends_with(".keytab")).collect();
    let name = if let [only] = named[..] {
        only
    } else {
        "keytab"
    };
    let found = data.bytes("keytab").or(data.bytes(name));
    found.ok_or_else(|| CredentialsError("add `keytab` to the credentials".into()))
}

fn choose_principal(
    entries: &[Entry],
    wanted: Option<&str>,
) -> Result<Principal, CredentialsError> {
    let mut all: Vec<_> = entries.iter().map(|it| &it.principal).collect();
    all.sort_by_key(|it| (&it.names, &it.realm));
    all.dedup();
    let matching = |is_same: fn(&str, &str) -> bool| {
        let is_wanted = |it: &&&Principal| {
            let names = [it.to_string(), it.names.join("/")];
            wanted.is_none_or(|wanted| names.iter().any(|name| is_same(name, wanted)))
        };
        let mut found = all.iter().filter(is_wanted);
        found.next().filter(|_| found.next().is_none())
    };
    let found = matching(|a, b| a == b).or_else(|| matching(str::eq_ignore_ascii_case));
    found.map(|&it| it.clone()).ok_or_else(|| {
        let some: Vec<_> = all.iter().take(10).map(ToString::to_string).collect();
        CredentialsError(format!(
            "set `principal` to one that the keytab holds: {}",
            some.join(", ")
        ))
    })
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    fn entry(name: &str, version: u8, kind: u8, key: &[u8]) -> Vec<u8> {
        let counted = |bytes: &[u8]| [&[0, bytes.len() as u8], bytes].concat();
        let (realm, name) = (counted(b"A.COM"), counted(name.as_bytes()));
        let parts: [&[u8]; 6] = [
            &[0, 1],
            &realm,
            &name,
            &[0; 8],
            &[version, 0, kind],
            &counted(key),
        ];
        let body = parts.concat();
        [&(body.len() as i32).to_be_bytes(), &body[..]].concat()
    }

    fn keytab() -> Vec<u8> {
        let parts = [
            vec![5, 2],
            entry("shop", 1, 18, &[0xf1; 32]),
            [&(-3i32).to_be_bytes()[..], &[0; 3]].concat(),
            entry("shop", 2, 17, &[0xf2; 16]),
            entry("shop", 2, 18, &[0xf3; 32]),
            entry("old", 1, 23, &[0xf4; 16]),
        ];
        parts.concat()
    }

    fn parse(name: &str, keytab: &[u8], text: &[(&str, &str)]) -> Result<Kerberos, String> {
        let text = text.iter().map(|&(name, text)| (name.into(), text.into()));
        let data = text.chain([(name.into(), keytab.into())]).collect();
        Kerberos::parse(&data).map_err(|error| error.to_string())
    }

    #[test]
    fn a_keytab_works_as_people_save_it_and_its_newest_key_comes_first() {
        let text = [("principal", "Shop@a.com\n"), ("kdc", "one, two:750\n")];
        let in_base64 = base64_simd::STANDARD.encode_to_string(keytab()) + "\n";
        for (name, bytes) in [
            ("keytab", keytab()),
            ("shop.keytab", [keytab(), b"\r\n".into()].concat()),
            ("keytab", in_base64.into()),
        ] {
            let login = parse(name, &bytes, &text).unwrap();
            assert_eq!(login.principal.to_string(), "shop@A.COM");
            assert_eq!(login.keys[0], Key::new(18, &[0xf3; 32]).unwrap());
            assert_eq!(login.realms.kdcs("A.COM").len(), 2);
            assert!(!format!("{login:?}").contains("243"));
        }
    }

    #[test]
    fn what_is_wrong_with_a_secret_is_named() {
        for (text, cure) in [
            (&[("kdc", "one")][..], "holds: old@A.COM, shop@A.COM"),
            (&[("principal", "other")], "set `principal`"),
            (&[("principal", "old")], "aes256-cts-hmac-sha1-96"),
            (&[("principal", "shop")], "add `kdc`"),
            (
                &[("principal", "shop"), ("kdc", "https://a")],
                "`host:port`",
            ),
        ] {
            let message = parse("keytab", &keytab(), text).unwrap_err();
            assert!(message.contains(cure), "{message}");
        }
        let whole = keytab();
        let first_key_ends = 2 + entry("shop", 1, 18, &[0; 32]).len();
        for length in 0..whole.len() {
            let cut = parse(
                "keytab",
                &whole[..length],
                &[("principal", "shop"), ("kdc", "one")],
            );
            assert!(length >= first_key_ends || cut.is_err(), "{length}");
        }
    }

    #[tokio::test]
    async fn a_kdc_that_has_been_silent_is_not_tried_first_again() {
        let bind = async || TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (silent, answering) = (bind().await, bind().await);
        let [first, second] = [&silent, &answering].map(|it| it.local_addr().unwrap());
        let text = [("principal", "shop"), ("kdc", &format!("{first},{second}"))];
        let login = parse("keytab", &keytab(), &text).unwrap();
        for is_first in [true, false] {
            let reached_silent = tokio::select! {
                _ = kdc::log_in(&login) => unreachable!("nothing answers"),
                _ = silent.accept() => true,
                _ = answering.accept() => false,
            };
            assert_eq!(reached_silent, is_first);
        }
    }
}
