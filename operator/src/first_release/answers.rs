//! The first release's types for the answers other than the policy. Like them, these ignore unknown
//! fields.
#![allow(dead_code, reason = "fields are here to be parsed")]

use serde::Deserialize;

#[derive(Deserialize)]
pub struct SchemaSource {
    format: SchemaFormat,
    text: String,
    #[serde(default)]
    references: Vec<SchemaReference>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum SchemaFormat {
    Avro,
    Protobuf,
    Json,
}

#[derive(Deserialize)]
struct SchemaReference {
    name: String,
    text: String,
}

#[derive(Deserialize)]
pub struct WriterMaterial {
    generation: GenerationId,
    pub salt: Option<[u8; 8]>,
    key: Secret,
}

#[derive(Deserialize)]
#[serde(
    tag = "access",
    rename_all = "camelCase",
    rename_all_fields = "camelCase"
)]
pub enum GenerationAnswer {
    Unknown,
    Known {
        key: String,
    },
    Destroyed {
        key: String,
    },
    Granted {
        key: String,
        generation: Generation,
        lease_seconds: u64,
    },
}

#[derive(Deserialize)]
pub struct Generation {
    id: GenerationId,
    secret: Secret,
    deterministic: bool,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct GenerationId;

impl TryFrom<String> for GenerationId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_valid = text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_valid
            .then_some(Self)
            .ok_or("an ID is 16 hexadecimal digits")
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Secret;

impl TryFrom<String> for Secret {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let bytes = base64_simd::STANDARD
            .decode_to_vec(text)
            .unwrap_or_default();
        (bytes.len() == 32)
            .then_some(Self)
            .ok_or("a secret is 32 bytes in base64")
    }
}
