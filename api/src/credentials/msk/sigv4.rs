//! Presigned URLs in AWS's Signature Version 4. A sidecar is built with no SDK.

use std::time::Duration;

use aws_lc_rs::{digest, hmac};
use jiff::Timestamp;

use super::keys::Keys;

pub(super) const LIFETIME: Duration = Duration::from_secs(900);

/// A GET request with no body.
pub(super) struct Request<'a> {
    pub service: &'a str,
    pub region: &'a str,
    pub host: &'a str,
    pub path: &'a str,
    pub parameters: &'a [(&'a str, &'a str)],
}

impl Request<'_> {
    pub fn signed_query(&self, keys: &Keys, now: Timestamp) -> String {
        let time = now.strftime("%Y%m%dT%H%M%SZ").to_string();
        let day = now.strftime("%Y%m%d").to_string();
        let scope_parts = [&day, self.region, self.service, "aws4_request"];
        let scope = scope_parts.join("/");
        let credential = format!("{}/{scope}", keys.id);
        let expires = LIFETIME.as_secs().to_string();

        let mut parameters = self.parameters.to_vec();
        parameters.extend([
            ("X-Amz-Algorithm", "AWS4-HMAC-SHA256"),
            ("X-Amz-Credential", &credential),
            ("X-Amz-Date", &time),
            ("X-Amz-Expires", &expires),
            ("X-Amz-SignedHeaders", "host"),
        ]);
        let session = keys.session_token.as_ref();
        parameters.extend(session.map(|token| ("X-Amz-Security-Token", token.expose())));
        parameters.sort_unstable();
        let pairs = parameters
            .iter()
            .map(|(name, value)| format!("{name}={}", escape(value)));
        let query = pairs.collect::<Vec<_>>().join("&");

        let (host, path, body) = (self.host, self.path, sha256(""));
        let request = format!("GET\n{path}\n{query}\nhost:{host}\n\nhost\n{body}");
        let signed = format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{}", sha256(&request));
        let secret = format!("AWS4{}", keys.secret.expose()).into_bytes();
        let key = scope_parts
            .into_iter()
            .fold(secret, |key, part| sign(&key, part));
        format!("{query}&X-Amz-Signature={}", hex(&sign(&key, &signed)))
    }
}

fn escape(text: &str) -> String {
    let escaped = text.bytes().map(|byte| match byte {
        b'A'..=b'Z' | b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.' | b'_' | b'~' => {
            char::from(byte).to_string()
        }
        _ => format!("%{byte:02X}"),
    });
    escaped.collect()
}

fn sign(key: &[u8], text: &str) -> Vec<u8> {
    let key = hmac::Key::new(hmac::HMAC_SHA256, key);
    hmac::sign(&key, text.as_bytes()).as_ref().into()
}

fn sha256(text: &str) -> String {
    hex(digest::digest(&digest::SHA256, text.as_bytes()).as_ref())
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
