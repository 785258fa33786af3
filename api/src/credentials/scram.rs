//! The client's side of SCRAM (RFC 5802). As in Kafka, passwords are not normalised.

use std::num::NonZeroU32;

use aws_lc_rs::{digest, hmac, pbkdf2, rand};
use base64_simd::STANDARD as BASE64;

use super::ScramHash;
use crate::ControlError;

/// Fewer would weaken the password, and many more would stall the proxy.
const ITERATIONS: std::ops::RangeInclusive<u32> = 4096..=100_000;

pub struct Scram {
    hmac: hmac::Algorithm,
    pbkdf2: pbkdf2::Algorithm,
    username: String,
    nonce: String,
}

/// What only a server that knows the password can send.
pub struct ServerProof {
    key: hmac::Key,
    conversation: String,
}

fn failure(cause: &str) -> ControlError {
    ControlError::Invalid(cause.into())
}

fn attribute<'a>(message: &'a str, prefix: &str) -> Option<&'a str> {
    message
        .split(',')
        .find_map(|part| part.strip_prefix(prefix))
}

impl Scram {
    pub fn new(hash: &ScramHash, username: &str) -> Result<Self, ControlError> {
        let mut nonce = [0; 24];
        rand::fill(&mut nonce).or(Err(failure("the system gives no random numbers")))?;
        let (hmac, pbkdf2) = match hash {
            ScramHash::Sha256 => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
            ScramHash::Sha512 => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
        };
        let username = username.replace('=', "=3D").replace(',', "=2C");
        Ok(Self {
            hmac,
            pbkdf2,
            username,
            nonce: BASE64.encode_to_string(nonce),
        })
    }

    pub fn first_message(&self) -> String {
        format!("n,,n={},r={}", self.username, self.nonce)
    }

    pub fn answer(
        &self,
        password: &str,
        challenge: &[u8],
    ) -> Result<(String, ServerProof), ControlError> {
        let challenge = str::from_utf8(challenge).unwrap_or_default();
        let nonce = attribute(challenge, "r=").filter(|nonce| nonce.starts_with(&self.nonce));
        let salt = attribute(challenge, "s=").and_then(|salt| BASE64.decode_to_vec(salt).ok());
        let iterations = attribute(challenge, "i=").and_then(|count| count.parse().ok());
        let iterations = iterations.filter(|count: &NonZeroU32| ITERATIONS.contains(&count.get()));
        let (Some(nonce), Some(salt), Some(iterations)) = (nonce, salt, iterations) else {
            return Err(failure(
                "the broker's nonce, salt or iteration count is invalid",
            ));
        };

        let hash = self.hmac.digest_algorithm();
        let mut salted = vec![0; hash.output_len()];
        pbkdf2::derive(
            self.pbkdf2,
            iterations,
            &salt,
            password.as_bytes(),
            &mut salted,
        );
        let sign =
            |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(self.hmac, key), text.as_bytes());
        let client_key = sign(&salted, "Client Key");
        let unproven = format!("c=biws,r={nonce}");
        let conversation = format!(
            "n={},r={},{challenge},{unproven}",
            self.username, self.nonce
        );
        let signature = sign(
            digest::digest(hash, client_key.as_ref()).as_ref(),
            &conversation,
        );
        let proof = client_key
            .as_ref()
            .iter()
            .zip(signature.as_ref())
            .map(|(a, b)| a ^ b);
        let proof = BASE64.encode_to_string(proof.collect::<Vec<u8>>());
        let key = hmac::Key::new(self.hmac, sign(&salted, "Server Key").as_ref());
        Ok((
            format!("{unproven},p={proof}"),
            ServerProof { key, conversation },
        ))
    }
}

impl ServerProof {
    pub fn verify(&self, message: &[u8]) -> Result<(), ControlError> {
        let signature = attribute(str::from_utf8(message).unwrap_or_default(), "v=");
        let signature = BASE64
            .decode_to_vec(signature.unwrap_or_default())
            .unwrap_or_default();
        hmac::verify(&self.key, self.conversation.as_bytes(), &signature).or(Err(failure(
            "the broker did not prove that it knows the password",
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NONCE: &str = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";

    fn answer(nonce: &str, iterations: u32) -> Result<(String, ServerProof), ControlError> {
        let scram = Scram {
            nonce: NONCE[..20].into(),
            ..Scram::new(&ScramHash::Sha256, "user")?
        };
        let challenge = format!("r={nonce},s=W22ZaJ0SNY7soEsUEjb6gQ==,i={iterations}");
        scram.answer("pencil", challenge.as_bytes())
    }

    #[test]
    fn the_exchange_is_that_of_rfc_7677() {
        let (message, server) = answer(NONCE, 4096).unwrap();
        assert!(message.ends_with(",p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="));
        server
            .verify(b"v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=")
            .unwrap();
        assert!(
            server
                .verify(b"v=7rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=")
                .is_err()
        );
        assert!(server.verify(b"").is_err());
    }

    #[test]
    fn a_foreign_nonce_or_an_absurd_iteration_count_gets_no_proof() {
        for (nonce, iterations) in [("other", 4096), (NONCE, 1), (NONCE, u32::MAX)] {
            assert!(answer(nonce, iterations).is_err());
        }
    }
}
