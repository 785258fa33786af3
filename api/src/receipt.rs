//! What is left to show for an erasure. This is a stored format: see docs/erasure.md.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use topicveil_engine::SecretId;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    pub version: u32,
    pub key: String,
    pub at: Timestamp,
    pub by: String,
    /// How many people it is for.
    pub people: usize,
    /// How many of them had never had a secret. Nothing was encrypted for those.
    pub unknown: usize,
    /// Every secret that these people have had, so that one receipt serves if another is lost.
    pub secrets: Vec<ErasedSecret>,
    /// Readers and writers that did not confirm that they have dropped them.
    pub unreached: Vec<String>,
}

impl Receipt {
    pub const VERSION: u32 = 1;
    /// So that one fits an audit event.
    pub const MAX_PEOPLE: usize = 2000;
    /// Secrets in one request. A command makes as many requests as it needs.
    pub const MAX_REPLAYED: usize = 10_000;

    pub fn new(key: &str, at: Timestamp, by: &str, secrets: Vec<ErasedSecret>) -> Self {
        Self {
            version: Self::VERSION,
            key: key.into(),
            at,
            by: by.into(),
            people: secrets.len(),
            unknown: 0,
            secrets,
            unreached: Vec::new(),
        }
    }
}

/// The marker that takes a secret's place.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ErasedSecret {
    pub id: SecretId,
    /// The keyed hash under which it was stored.
    #[serde(with = "hex")]
    pub index: [u8; 16],
    pub at: Timestamp,
    /// False for the marker of a person who had no secret at the time.
    pub existed: bool,
}

impl ErasedSecret {
    /// The index of a secret of which it is not known whose it was.
    pub const NOBODY: [u8; 16] = [0xff; _];

    /// Nobody asked for that one to be erased.
    pub fn is_declared_lost(&self) -> bool {
        self.index == Self::NOBODY
    }
}

mod hex {
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(bytes: &[u8; 16], out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(&format_args!("{:032x}", u128::from_be_bytes(*bytes)))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<[u8; 16], D::Error> {
        let text = String::deserialize(input)?;
        let number = u128::from_str_radix(&text, 16).ok();
        (number.filter(|_| text.len() == 32).map(u128::to_be_bytes))
            .ok_or_else(|| de::Error::custom("an index is 32 hexadecimal digits"))
    }
}
