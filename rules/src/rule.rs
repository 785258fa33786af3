use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::choice::choice;
use crate::{Detector, is_default};

/// The key of rules that name no other. The operator creates it.
pub const DEFAULT_KEY: &str = "default";

/// A `subject` that is the record's key, by how that is serialized.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeySubject {
    TextOrSchema,
    Int,
    Long,
    Uuid,
}

impl KeySubject {
    pub fn of(subject: &str) -> Option<Self> {
        Some(match subject.strip_prefix("$key")? {
            "" => Self::TextOrSchema,
            ":int" => Self::Int,
            ":long" => Self::Long,
            ":uuid" => Self::Uuid,
            _ => return None,
        })
    }
}

/// Where to look, what counts as a match, and what to do about one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Rule {
    /// Full name of an Avro record or Protobuf message, or a JSON Schema's title, at any depth.
    /// `field` is relative to it. Omitted: any payload, from its top.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub record: Option<String>,

    /// The part of the Kafka record to read: `value` (default), `key`, `headers`, or `payload`,
    /// which is the serialized value as one opaque whole.
    #[serde(default, rename = "in", skip_serializing_if = "is_default")]
    pub part: Part,

    /// Dotted path. Arrays and unions are passed through. `*` is any one name and `**` any depth,
    /// as in `**.ssn`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,

    /// RFC 6901 pointer into a JSON payload or, with `field`, into the JSON text that field holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pointer: Option<String>,

    /// Selects the fields whose schema carries this `confluent:tags` tag. With none of `field`,
    /// `pointer` and `tag`, the rule sees every value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tag: Option<String>,

    /// What counts as a match: `always` (default), `pattern-match` (see `regex`),
    /// `proper-name-match`, or `detect` (see `detectors`). Null and absent values never match.
    #[serde(default, rename = "type", skip_serializing_if = "is_default")]
    pub match_type: MatchType,

    /// For `pattern-match`: a regular expression that must match the whole value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub regex: Option<String>,

    /// For `detect`: what to look for inside the value. Omitted: credit-card, iban, us-ssn, email,
    /// phone, ip-address and person. Those from street-address on also match a whole value by its
    /// field's name, such as any `password`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub detectors: Vec<Detector>,

    /// What to do with a match: `report` (default), `mask`, `encrypt`, `pseudonymize`, `block`, or
    /// `quarantine`, which stores the record's value encrypted whole under `quarantineKey`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub action: Action,

    /// For `mask`: the replacement, by the value's type.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mask: Option<Mask>,

    /// For `encrypt`: which key, and where the ciphertext goes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub encrypt: Option<Encrypt>,

    /// For `pseudonymize`: which key, and what the pseudonym looks like.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pseudonym: Option<Pseudonym>,

    /// `produce` (default) acts on what a workload writes, and only reports plaintext that it
    /// reads. `fetch` acts on what it reads, after decryption; `block` then withholds the record.
    #[serde(default, skip_serializing_if = "is_default")]
    pub direction: Direction,
    /// A CEL condition over `record`, `headers`, `topic`, `workload` and `purpose`. The rule applies
    /// if it is true, and also if it cannot be evaluated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub when: Option<String>,
}

impl Rule {
    /// The EncryptionKey that an `encrypt` action would use.
    pub fn key_name(&self) -> &str {
        self.encrypt
            .as_ref()
            .and_then(|encrypt| encrypt.key.as_deref())
            .unwrap_or(DEFAULT_KEY)
    }

    /// Where a record says whose it is, if the rule encrypts with one key for each person.
    pub fn subject(&self) -> Option<&str> {
        self.encrypt.as_ref()?.subject.as_deref()
    }

    pub fn stand_in(&self) -> Option<&Pseudonym> {
        self.encrypt.as_ref()?.stand_in.as_ref()
    }

    /// The pseudonym that the rule leaves in a value's place, as its action or as a stand-in.
    pub fn written_pseudonym(&self) -> Option<&Pseudonym> {
        self.pseudonym.as_ref().or(self.stand_in())
    }

    /// Each EncryptionKey that the rule names, and what for.
    pub fn key_uses(&self) -> impl Iterator<Item = (&str, KeyUse)> {
        let encrypts = match self.subject() {
            Some(_) => KeyUse::Subjects,
            None => KeyUse::Encryption,
        };
        let encryption = (self.action == Action::Encrypt).then(|| (self.key_name(), encrypts));
        let pseudonym = self.written_pseudonym();
        let pseudonym = pseudonym.map(|it| (it.key.as_str(), KeyUse::Pseudonyms));
        encryption.into_iter().chain(pseudonym)
    }

    /// For a rule whose pseudonyms cannot be told from plaintext.
    pub fn second_hop_warning(&self) -> Option<String> {
        let format = self.pseudonym.as_ref().map(|it| it.format);
        let format = format.filter(|it| !it.is_marked() && self.direction == Direction::Produce)?;
        Some(format!(
            "`{format}` has no room for a marker, so a second hop under this rule hashes it again, which breaks joins, \
             and monitors count it as unread: cover only the first topic, or use `token`"
        ))
    }

    /// Whether it writes envelopes of version 2, which earlier releases take for plaintext.
    pub fn writes_envelope_v2(&self) -> bool {
        self.subject().is_some() || self.stand_in().is_some()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum KeyUse {
    Encryption,
    /// Encryption with one key for each person.
    Subjects,
    Pseudonyms,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Mask {
    /// Replaces a string or bytes. Default: empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub string: Option<String>,

    /// Replaces a 32-bit integer, or a JSON integer that fits one. Default: 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub int: Option<i32>,

    /// Replaces a 64-bit integer. Default: 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub long: Option<i64>,

    /// Replaces a floating-point number. Default: 0.0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub double: Option<f64>,

    /// Keeps this many characters at the end of a string. A whole value is never kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keep_last: Option<u32>,
    /// Likewise at the start, which coarsens a postcode. It may be combined with `keepLast`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keep_first: Option<u32>,

    /// Makes a date or timestamp the first instant of its `year` or `month`. A value whose date
    /// cannot be told gets the replacement for its type.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub date: Option<DatePrecision>,
}

choice!(DatePrecision { Year => "year", Month => "month", });

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Encrypt {
    /// Name of an EncryptionKey. Default: `default`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,

    /// For a type that cannot hold ciphertext (number, date, enum, UUID): leave its zero value and
    /// carry the ciphertext in a record header. A sink that drops headers loses the value.
    #[serde(default, skip_serializing_if = "is_default")]
    pub in_header: bool,

    /// Encrypt with a key for each person, who can then be erased. It is the dotted path of the
    /// person's ID in the value, or `$key` for the record's key. A binary key is `$key:int`,
    /// `$key:long` or `$key:uuid`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,

    /// With `inHeader`: leave this pseudonym in the field, whatever its type, and not a zero.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stand_in: Option<Pseudonym>,
}

/// A keyed hash of a value: one-way, and equal for equal values.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Pseudonym {
    /// Name of a deterministic EncryptionKey. In a cluster it must list its `writers`.
    pub key: String,

    /// `token` (default), `email`, `card`, `digits`, `uuid` or `integer`. Only the first two can be
    /// told from plaintext, so a second hop hashes the others again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub format: PseudonymFormat,
}

impl PseudonymFormat {
    /// Whether it has room for a keyed check that says what it is.
    pub fn is_marked(self) -> bool {
        matches!(self, Self::Token | Self::Email)
    }

    /// Whether it has 120 bits or more, as what tells records or entries apart must.
    pub fn is_unique(self) -> bool {
        self.is_marked() || self == Self::Uuid
    }
}

choice!(Part { Value => "value", Key => "key", Headers => "headers", Payload => "payload", });
choice!(Action { Report => "report", Mask => "mask", Encrypt => "encrypt", Block => "block", Quarantine => "quarantine", Pseudonymize => "pseudonymize", });
choice!(PseudonymFormat { Token => "token", Email => "email", Card => "card", Digits => "digits", Uuid => "uuid", Integer => "integer", });
choice!(Direction { Produce => "produce", Fetch => "fetch", });
choice!(MatchType {
    Always => "always",
    PatternMatch => "pattern-match",
    ProperNameMatch => "proper-name-match",
    Detect => "detect",
});
