//! Tickets, splits and IDs that any replica can check, and no caller can read or make.
//!
//! They are encrypted as well as signed, since a file's path can hold a value that its reader may not see.

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use aws_lc_rs::{constant_time, hmac, rand};
use base64_simd::URL_SAFE_NO_PAD;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::messages::to_json;
use crate::{Code, Failure};

const MIN_SECRET_BYTES: usize = 32;
/// Of each half of an ID: the random one, and the one that says whose it is.
const HALF_BYTES: usize = 8;

pub struct Sealer {
    cipher: RandomizedNonceKey,
    ids: hmac::Key,
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn random<const BYTES: usize>() -> Result<[u8; BYTES], Failure> {
    let mut bytes = [0; BYTES];
    rand::fill(&mut bytes)
        .map_err(|_| Code::Internal.because("the system gave no random bytes"))?;
    Ok(bytes)
}

impl Sealer {
    pub fn parse(files: &[Vec<u8>]) -> Result<Self, String> {
        let secret = files.concat();
        if secret.trim_ascii().len() < MIN_SECRET_BYTES {
            return Err(format!(
                "the secret must have {MIN_SECRET_BYTES} bytes or more: make one with `openssl rand -hex 32`"
            ));
        }
        let root = hmac::Key::new(hmac::HMAC_SHA256, secret.trim_ascii());
        let derive = |label: &str| hmac::sign(&root, label.as_bytes());
        let cipher = RandomizedNonceKey::new(&AES_256_GCM, derive("topicveil splits 1").as_ref());
        Ok(Self {
            cipher: cipher.map_err(|error| error.to_string())?,
            ids: hmac::Key::new(hmac::HMAC_SHA256, derive("topicveil ids 1").as_ref()),
        })
    }

    /// It opens only with the same `context`.
    pub fn seal(&self, content: &impl Serialize, context: &[u8]) -> Result<String, Failure> {
        let mut bytes = to_json(content);
        let nonce = (self.cipher).seal_in_place_append_tag(Aad::from(context), &mut bytes);
        let nonce = nonce.map_err(|error| Code::Internal.because(error))?;
        Ok(URL_SAFE_NO_PAD.encode_to_string([&nonce.as_ref()[..], &bytes].concat()))
    }

    pub fn open<T: DeserializeOwned>(&self, text: &str, context: &[u8]) -> Option<T> {
        let mut bytes = URL_SAFE_NO_PAD.decode_to_vec(text).ok()?;
        let (nonce, sealed) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let content = self.cipher.open_in_place(nonce, Aad::from(context), sealed);
        serde_json::from_slice(content.ok()?).ok()
    }

    pub fn new_read_id(&self, caller: &str) -> Result<String, Failure> {
        Ok(self.read_id(&hex(&random::<HALF_BYTES>()?), caller))
    }

    pub fn is_read_of(&self, id: &str, caller: &str) -> bool {
        let expected = self.read_id(id.get(..2 * HALF_BYTES).unwrap_or_default(), caller);
        constant_time::verify_slices_are_equal(id.as_bytes(), expected.as_bytes()).is_ok()
    }

    fn read_id(&self, random: &str, caller: &str) -> String {
        let tag = hmac::sign(&self.ids, &to_json(&[random, caller]));
        format!("{random}{}", hex(&tag.as_ref()[..HALF_BYTES]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sealer(byte: u8) -> Sealer {
        Sealer::parse(&[vec![byte; 32]]).unwrap()
    }

    #[test]
    fn a_seal_opens_only_whole_and_with_its_secret_and_context() {
        let text = sealer(1).seal(&"lake/a.csv", b"ann").unwrap();
        let opens = |secret, text: &str, context| sealer(secret).open::<String>(text, context);
        assert_eq!(opens(1, &text, b"ann").unwrap(), "lake/a.csv");
        assert!(
            opens(2, &text, b"ann")
                .or(opens(1, &text, b"bob"))
                .is_none()
        );
        for at in 0..text.len() {
            let other = if &text[at..=at] == "A" { "Q" } else { "A" };
            let altered = [&text[..at], other, &text[at + 1..]].concat();
            assert!(
                opens(1, &altered, b"ann")
                    .or(opens(1, &text[..at], b"ann"))
                    .is_none()
            );
        }
    }

    #[test]
    fn a_read_is_known_as_its_callers_alone() {
        let id = sealer(1).new_read_id("ann").unwrap();
        assert!(sealer(1).is_read_of(&id, "ann"));
        assert!(!sealer(1).is_read_of(&id, "bob") && !sealer(1).is_read_of("é", "ann"));
    }
}
