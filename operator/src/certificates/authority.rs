//! The certificate authority, its successors, and the certificates it signs. No I/O and no clock.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::sign::CertifiedKey;
use serde::{Deserialize, Serialize};

use super::CertificateError;

const DAY: SignedDuration = SignedDuration::from_hours(24);
const LIFETIME: SignedDuration = SignedDuration::from_hours(24 * 3650);
/// A sidecar trusts the authority of its pod's creation, so this is also how old a pod may be.
const REPLACE_WITH_LEFT: SignedDuration = SignedDuration::from_hours(24 * 1825);
const LEAF_LIFETIME: SignedDuration = SignedDuration::from_hours(24 * 30);
/// rustls follows at most six.
const MAX_CROSS_SIGNED: usize = 5;

/// The fields are the keys of the Secret, and so a stored format.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Authority {
    name: String,
    expires: Timestamp,
    #[serde(rename = "ca.crt")]
    certificate: String,
    #[serde(rename = "ca.key")]
    key: String,
    /// Trusted as well, for a replica that has not yet seen this authority.
    #[serde(rename = "previous.crt", default)]
    previous: String,
    /// This authority signed by the one before, that by the one before it, and so on.
    #[serde(rename = "endorsements.crt", default)]
    cross_signed: String,
}

impl Authority {
    /// A new authority. Whoever trusts `predecessor` will accept what it signs.
    pub fn new(predecessor: Option<&Self>, now: Timestamp) -> Result<Self, CertificateError> {
        let name = format!("Topicveil {:016x}", fastrand::u64(..));
        let (key, expires) = (KeyPair::generate()?, now + LIFETIME);
        let parameters = valid(authority_parameters(&name), now, expires);
        let mut cross_signed = String::new();
        if let Some(old) = predecessor {
            cross_signed = parameters.signed_by(&key, &old.issuer()?)?.pem();
            let earlier = old
                .cross_signed
                .split_inclusive("-----END CERTIFICATE-----\n");
            cross_signed.extend(earlier.take(MAX_CROSS_SIGNED - 1));
        }
        Ok(Self {
            name,
            expires,
            certificate: parameters.self_signed(&key)?.pem(),
            key: key.serialize_pem(),
            previous: predecessor
                .map(|old| old.certificate.clone())
                .unwrap_or_default(),
            cross_signed,
        })
    }

    pub fn is_due(&self, now: Timestamp) -> bool {
        self.expires.duration_since(now) < REPLACE_WITH_LEFT
    }

    /// What clients should trust, as PEM.
    pub fn bundle(&self) -> String {
        format!("{}{}", self.certificate, self.previous)
    }

    /// A server certificate with a key of its own, and when it expires.
    pub fn issue(
        &self,
        host: &str,
        now: Timestamp,
    ) -> Result<(CertifiedKey, Timestamp), CertificateError> {
        let (key, expires) = (KeyPair::generate()?, now + LEAF_LIFETIME);
        let mut parameters = valid(CertificateParams::new([host.to_owned()])?, now, expires);
        parameters
            .distinguished_name
            .push(DnType::CommonName, "Topicveil operator");
        parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        parameters.use_authority_key_identifier_extension = true;
        let mut chain = vec![parameters.signed_by(&key, &self.issuer()?)?.into()];
        chain.extend(CertificateDer::pem_slice_iter(self.cross_signed.as_bytes()).flatten());
        Ok((
            CertifiedKey::new(chain, any_supported_type(&key.into())?),
            expires,
        ))
    }

    fn issuer(&self) -> Result<Issuer<'static, KeyPair>, rcgen::Error> {
        Ok(Issuer::new(
            authority_parameters(&self.name),
            KeyPair::from_pem(&self.key)?,
        ))
    }
}

fn authority_parameters(name: &str) -> CertificateParams {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    parameters.use_authority_key_identifier_extension = true;
    parameters
}

/// Starts a day early, for nodes whose clocks are behind.
fn valid(
    mut parameters: CertificateParams,
    now: Timestamp,
    expires: Timestamp,
) -> CertificateParams {
    let date = |time: Timestamp| {
        rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(time.as_second().unsigned_abs())
    };
    parameters.not_before = date(now - DAY);
    parameters.not_after = date(expires);
    parameters
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use rustls::RootCertStore;
    use rustls::client::WebPkiServerVerifier;
    use rustls::client::danger::ServerCertVerifier;
    use rustls::pki_types::UnixTime;

    use super::*;

    const HOST: &str = "topicveil.topicveil-system.svc";
    const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

    fn accepts(client: &Authority, server: &Authority) -> bool {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(
            CertificateDer::pem_slice_iter(client.bundle().as_bytes()).flatten(),
        );
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider)
            .build()
            .unwrap();
        let chain = server.issue(HOST, NOW).unwrap().0.cert;
        let time = UnixTime::since_unix_epoch(NOW.as_duration().unsigned_abs());
        verifier
            .verify_server_cert(&chain[0], &chain[1..], &HOST.try_into().unwrap(), &[], time)
            .is_ok()
    }

    fn successor(authority: &Authority) -> Authority {
        Authority::new(Some(authority), NOW).unwrap()
    }

    #[test]
    fn during_a_rotation_old_and_new_clients_accept_old_and_new_replicas() {
        let old = Authority::new(None, NOW).unwrap();
        let new = successor(&old);
        for (client, server) in [(&old, &old), (&old, &new), (&new, &old), (&new, &new)] {
            assert!(accepts(client, server));
        }
        assert!(!accepts(&old, &Authority::new(None, NOW).unwrap()));
    }

    #[test]
    fn a_sidecar_outlives_five_rotations() {
        let first = Authority::new(None, NOW).unwrap();
        let fifth = (0..5).fold(first.clone(), |authority, _| successor(&authority));
        assert!(accepts(&first, &fifth));
        assert!(!accepts(&first, &successor(&fifth)));
    }

    #[test]
    fn an_authority_is_replaced_halfway_through_its_life() {
        let authority = Authority::new(None, NOW).unwrap();
        assert!(!authority.is_due(NOW + DAY * 1824));
        assert!(authority.is_due(NOW + DAY * 1826));
    }

    #[test]
    fn the_keys_of_the_secret_stay_as_released() {
        let made = Authority::new(None, NOW).unwrap();
        let stored = serde_json::json!({
            "name": made.name,
            "expires": "2037-01-12T08:00:00Z",
            "ca.crt": made.certificate,
            "ca.key": made.key,
            "previous.crt": "",
            "endorsements.crt": "",
        });
        assert_eq!(serde_json::to_value(&made).unwrap(), stored);
    }
}
