//! SaslHandshake and SaslAuthenticate.

use super::api::Head;
use super::{WireError, code};

pub fn handshake_request(head: Head, mechanism: &str) -> Vec<u8> {
    head.begin_request().string(mechanism).finish()
}

pub fn requested_mechanism(head: Head, request: &[u8]) -> Result<&str, WireError> {
    head.open_request(request)?.1.string()
}

pub fn handshake_refusal(head: Head) -> Vec<u8> {
    head.writer()
        .i32(head.correlation)
        .i16(code::UNSUPPORTED_SASL_MECHANISM)
        .count(0)
        .finish()
}

pub struct Handshake<'a> {
    pub error: i16,
    pub offered: Vec<&'a str>,
}

impl<'a> Handshake<'a> {
    pub fn parse(head: Head, response: &'a [u8]) -> Result<Self, WireError> {
        let mut reader = head.open_response(response)?;
        let error = reader.i16()?;
        let offered = (0..reader.count()?.min(16)).map(|_| reader.string());
        Ok(Self {
            error,
            offered: offered.collect::<Result<_, _>>()?,
        })
    }
}

pub fn authenticate_request(head: Head, token: &[u8]) -> Vec<u8> {
    head.begin_request().bytes(token).no_tags().finish()
}

/// A SaslAuthenticate response of version 1 or later.
pub struct Challenge {
    pub error: i16,
    pub message: String,
    pub token: Vec<u8>,
    /// Zero if the login never expires.
    pub lifetime_ms: i64,
}

impl Challenge {
    pub fn parse(head: Head, response: &[u8]) -> Result<Self, WireError> {
        let mut reader = head.open_response(response)?;
        Ok(Self {
            error: reader.i16()?,
            message: reader.string()?.into(),
            token: reader.bytes()?.into(),
            lifetime_ms: reader.i64()?,
        })
    }
}
