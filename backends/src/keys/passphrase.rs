//! A key file under a passphrase: PBKDF2-HMAC-SHA256 and AES-256-GCM. This is a stored format.

use std::num::NonZeroU32;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::pbkdf2;
use base64_simd::STANDARD;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

const ITERATIONS: u32 = 600_000;
const MAX_ITERATIONS: u32 = 20_000_000;

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Sealed {
    iterations: u32,
    salt: String,
    ciphertext: String,
}

impl Sealed {
    pub fn new(passphrase: &str, mut text: Vec<u8>) -> Option<Self> {
        let mut salt = [0; 16];
        aws_lc_rs::rand::fill(&mut salt).ok()?;
        cipher(passphrase, &salt, ITERATIONS)?
            .seal_in_place_append_tag(nonce(), Aad::empty(), &mut text)
            .ok()?;
        Some(Self {
            iterations: ITERATIONS,
            salt: STANDARD.encode_to_string(salt),
            ciphertext: STANDARD.encode_to_string(text),
        })
    }

    pub fn open(&self, passphrase: &str) -> Option<Zeroizing<Vec<u8>>> {
        let mut text = Zeroizing::new(STANDARD.decode_to_vec(&self.ciphertext).ok()?);
        let cipher = cipher(
            passphrase,
            &STANDARD.decode_to_vec(&self.salt).ok()?,
            self.iterations,
        )?;
        let length = cipher
            .open_in_place(nonce(), Aad::empty(), &mut text)
            .ok()?
            .len();
        text.truncate(length);
        Some(text)
    }
}

fn cipher(passphrase: &str, salt: &[u8], iterations: u32) -> Option<LessSafeKey> {
    let iterations = NonZeroU32::new(iterations).filter(|it| it.get() <= MAX_ITERATIONS)?;
    let mut key = Zeroizing::new([0; 32]);
    pbkdf2::derive(
        pbkdf2::PBKDF2_HMAC_SHA256,
        iterations,
        salt,
        passphrase.as_bytes(),
        &mut *key,
    );
    UnboundKey::new(&AES_256_GCM, &*key)
        .ok()
        .map(LessSafeKey::new)
}

/// Each file has a salt, and so a key, of its own.
fn nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; 12])
}
