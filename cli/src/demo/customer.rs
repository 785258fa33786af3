use std::fmt;

use anyhow::Context;
use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::writer::datum::GenericDatumWriter;
use serde::{Deserialize, Serialize};

pub const SCHEMA: &str = include_str!("customer.avsc");
pub const SCHEMA_ID: u8 = 1;
const CONFLUENT_PREFIX: [u8; 5] = [0, 0, 0, 0, SCHEMA_ID];
const SHOWN_CARD_LENGTH: usize = 44;

/// Written and read by apache-avro, which knows nothing of the engine.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Customer {
    pub id: i64,
    first_name: Option<String>,
    last_name: Option<String>,
    credit_card_number: Option<String>,
    created: Option<i64>,
    updated: Option<i64>,
}

impl Customer {
    pub fn new(id: i64, first_name: &str, last_name: &str, card: &str) -> Self {
        Self {
            id,
            first_name: Some(first_name.into()),
            last_name: Some(last_name.into()),
            credit_card_number: Some(card.into()),
            ..Self::default()
        }
    }

    pub fn card(&self) -> &str {
        self.credit_card_number.as_deref().unwrap_or_default()
    }

    pub fn encode(&self) -> anyhow::Result<Vec<u8>> {
        let mut bytes = CONFLUENT_PREFIX.to_vec();
        GenericDatumWriter::builder(&Schema::parse_str(SCHEMA)?)
            .build()?
            .write_ser(&mut bytes, self)?;
        Ok(bytes)
    }

    pub fn decode(bytes: &[u8]) -> anyhow::Result<Self> {
        let mut body = bytes
            .strip_prefix(&CONFLUENT_PREFIX)
            .context("a record lost its schema ID")?;
        Ok(GenericDatumReader::builder(&Schema::parse_str(SCHEMA)?)
            .build()?
            .read_deser(&mut body)?)
    }
}

impl fmt::Display for Customer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [first, last] =
            [&self.first_name, &self.last_name].map(|name| name.as_deref().unwrap_or("-"));
        let more = if self.card().len() > SHOWN_CARD_LENGTH {
            "..."
        } else {
            ""
        };
        write!(
            f,
            "#{} {first} {last}, card {:.SHOWN_CARD_LENGTH$}{more}",
            self.id,
            self.card()
        )
    }
}
