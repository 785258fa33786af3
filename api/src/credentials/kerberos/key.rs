//! Kerberos' AES keys. The cryptography is picky-krb's.

use std::fmt;

use picky_krb::crypto::{Cipher, CipherSuite};

use super::der::{self, Value};
use crate::ControlError;

const AES128: u32 = 17;
const AES256: u32 = 18;
/// The encryption types, best first.
pub const KINDS: [u32; 2] = [AES256, AES128];

/// What a key is used for (RFC 4120, 7.5.1, and RFC 4121, 2).
#[derive(Clone, Copy)]
pub enum Usage {
    Timestamp = 1,
    LoginReply = 3,
    RequestChecksum = 6,
    KdcAuthenticator = 7,
    TicketReply = 8,
    BrokerAuthenticator = 11,
    BrokerReply = 12,
    BrokerWrap = 22,
    ClientWrap = 24,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Key {
    pub kind: u32,
    bytes: Vec<u8>,
}

impl Key {
    pub fn new(kind: u32, bytes: &[u8]) -> Option<Self> {
        let is_aes = matches!((kind, bytes.len()), (AES128, 16) | (AES256, 32));
        is_aes.then(|| Self {
            kind,
            bytes: bytes.into(),
        })
    }

    /// From an EncryptionKey.
    pub fn parse(value: Value) -> Option<Self> {
        Self::new(value.field(0)?.integer()?, value.field(1)?.content)
    }

    /// To an EncryptedData.
    pub fn encrypt(&self, usage: Usage, plaintext: &[u8]) -> Result<Vec<u8>, ControlError> {
        let sealed = self.cipher().encrypt(&self.bytes, usage as i32, plaintext);
        let sealed = der::octets(&sealed.map_err(unusable)?);
        Ok(der::record([(0, der::integer(self.kind)), (2, sealed)]))
    }

    /// From an EncryptedData.
    pub fn decrypt(&self, usage: Usage, data: Value) -> Option<Vec<u8>> {
        let sealed = data.field(2)?.content;
        self.cipher()
            .decrypt(&self.bytes, usage as i32, sealed)
            .ok()
    }

    /// The checksum's type, and its bytes.
    pub fn checksum(&self, usage: Usage, data: &[u8]) -> Result<(u32, Vec<u8>), ControlError> {
        let suite = self.cipher().checksum_type();
        let checksum = suite.hasher().checksum(&self.bytes, usage as i32, data);
        Ok((suite.into(), checksum.map_err(unusable)?))
    }

    fn cipher(&self) -> Box<dyn Cipher> {
        match self.kind {
            AES128 => CipherSuite::Aes128CtsHmacSha196.cipher(),
            _ => CipherSuite::Aes256CtsHmacSha196.cipher(),
        }
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("<hidden>")
    }
}

fn unusable<E>(_: E) -> ControlError {
    ControlError::Invalid("a Kerberos key cannot be used".into())
}
