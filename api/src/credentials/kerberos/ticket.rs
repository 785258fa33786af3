//! A ticket, and the request that shows it to a KDC or a broker.

use std::sync::atomic::{AtomicI64, Ordering};

use jiff::Timestamp;

use super::Principal;
use super::der::{self, Value};
use super::key::{Key, Usage};
use crate::ControlError;

pub const VERSION: u32 = 5;
const AUTHENTICATOR: u8 = 2;
const AP_REQUEST: u8 = 14;

#[derive(Clone)]
pub struct Ticket {
    server: Principal,
    pub session_key: Key,
    /// These three are as the KDC encoded them. It may spell the client's name its own way.
    client_realm: Vec<u8>,
    client_name: Vec<u8>,
    encoded: Vec<u8>,
}

/// What an authenticator says besides the client's name.
pub struct Proof {
    pub usage: Usage,
    pub options: u32,
    pub checksum: (u32, Vec<u8>),
    pub time: Moment,
    pub sequence: Option<u32>,
}

impl Ticket {
    /// From a KDC's reply, and the part of it that was encrypted.
    pub fn parse(reply: Value, secret: Value) -> Option<Self> {
        let names = secret.field(10)?.field(1)?.items();
        Some(Self {
            server: Principal {
                names: names
                    .map(|it| it.string().map(String::from))
                    .collect::<Option<_>>()?,
                realm: secret.field(9)?.string()?.into(),
            },
            session_key: Key::parse(secret.field(0)?)?,
            client_realm: reply.field(3)?.encoded.into(),
            client_name: reply.field(4)?.encoded.into(),
            encoded: reply.field(5)?.encoded.into(),
        })
    }

    /// The realm whose KDCs take it, if it is a ticket for getting others.
    pub fn grants_in(&self) -> Option<&str> {
        match &self.server.names[..] {
            [service, realm] if service == "krbtgt" => Some(realm),
            _ => None,
        }
    }

    /// An AP-REQ.
    pub fn present(&self, proof: &Proof) -> Result<Vec<u8>, ControlError> {
        let (kind, checksum) = &proof.checksum;
        let authenticator = der::record([
            (0, der::integer(VERSION)),
            (1, self.client_realm.clone()),
            (2, self.client_name.clone()),
            (
                3,
                der::record([(0, der::integer(*kind)), (1, der::octets(checksum))]),
            ),
            (4, der::integer(proof.time.microseconds)),
            (5, der::time(proof.time.second)),
            (7, proof.sequence.map(der::integer).unwrap_or_default()),
        ]);
        let authenticator = der::application(AUTHENTICATOR, &authenticator);
        let request = der::record([
            (0, der::integer(VERSION)),
            (1, der::integer(AP_REQUEST.into())),
            (2, der::flags(proof.options)),
            (3, self.encoded.clone()),
            (4, self.session_key.encrypt(proof.usage, &authenticator)?),
        ]);
        Ok(der::application(AP_REQUEST, &request))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Moment {
    pub second: Timestamp,
    pub microseconds: u32,
}

impl Moment {
    /// Never the same twice running, which a server could take for a replay.
    pub fn now() -> Self {
        static LAST: AtomicI64 = AtomicI64::new(0);
        let mut now = Timestamp::now().as_microsecond();
        while LAST.swap(now, Ordering::Relaxed) == now {
            now = Timestamp::now().as_microsecond();
        }
        Self {
            second: Timestamp::from_second(now / 1_000_000).unwrap_or_default(),
            microseconds: (now % 1_000_000) as u32,
        }
    }
}

/// Of 30 bits, since some servers read these as signed and then count upwards.
pub fn random_number() -> Result<u32, ControlError> {
    let mut bytes = [0; 4];
    aws_lc_rs::rand::fill(&mut bytes)
        .map_err(|_| ControlError::Unavailable("the system gives no random numbers".into()))?;
    Ok(u32::from_be_bytes(bytes) >> 2)
}
