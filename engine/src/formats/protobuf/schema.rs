//! A Protobuf schema as a flat table of the messages that its own messages can reach.

use foldhash::HashMap;

use super::scalar::Scalar;
use crate::schema::LabelId;

pub(crate) struct Types {
    pub(super) messages: Vec<Message>,
    /// How many of those, from the first, can be reached without an `Any`.
    pub(super) reachable: usize,
    /// What an `Any` may hold.
    pub(super) by_type_name: HashMap<String, usize>,
    /// The messages at the top of the schema's own file.
    pub(super) top: Siblings,
    /// That file's messages at every depth, map entries included, in the order of their full names.
    pub(super) by_glue_index: Vec<usize>,
}

/// The messages that one file or message declares.
#[derive(Default)]
pub(super) struct Siblings {
    /// In order.
    pub written: Vec<usize>,
    /// Those of `map` and `group` fields in text. A registry moves fields as it prints them, so their
    /// places among the written ones are lost.
    pub implied: Vec<usize>,
}

impl Siblings {
    pub fn all(&self) -> impl Iterator<Item = usize> {
        self.written.iter().chain(&self.implied).copied()
    }
}

pub(super) struct Message {
    pub name: String,
    /// Its name and its tags.
    pub marks: Vec<LabelId>,
    /// By number.
    pub fields: Vec<Field>,
    /// Those of its fields.
    pub labels: Vec<LabelId>,
    pub nested: Siblings,
    pub shape: Shape,
    /// At some depth it has a value with no room for an envelope. Set only in a schema with an `Any`.
    pub is_mixed: bool,
    pub repeated_fields: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    Plain,
    MapEntry,
    Any,
    /// `StringValue` and its kin.
    Wrapper,
    Struct,
    Value,
    ListValue,
}

impl Shape {
    pub fn of(name: &str, fields: &[Field]) -> Self {
        let is = |field: &Field, number, name: &str| {
            let is_text = matches!(&field.holds, FieldType::Scalar(it) if it.is_text());
            field.number == number && field.name == name && field.repeated.is_none() && is_text
        };
        match (name.strip_prefix("google.protobuf."), fields) {
            (Some("Any"), [url, value]) if is(url, 1, "type_url") && is(value, 2, "value") => {
                Self::Any
            }
            (Some("Struct"), [_]) => Self::Struct,
            (Some("ListValue"), [_]) => Self::ListValue,
            (Some("Value"), _) => Self::Value,
            (Some(name), [_]) if name.ends_with("Value") => Self::Wrapper,
            _ => Self::Plain,
        }
    }

    /// Its field stands for the field that holds it, as in Protobuf's JSON form.
    pub fn is_transparent(self) -> bool {
        matches!(
            self,
            Self::Wrapper | Self::Struct | Self::Value | Self::ListValue
        )
    }
}

pub(super) struct Field {
    pub number: u64,
    pub name: String,
    pub label: LabelId,
    pub tags: Vec<LabelId>,
    pub holds: FieldType,
    /// For a repeated field or a map, its place among those of its message.
    pub repeated: Option<usize>,
    /// Writers leave it out when it is zero.
    pub omits_zero: bool,
}

pub(super) enum FieldType {
    Scalar(Scalar),
    /// With a length, or as a group. Registries print a group as an ordinary field.
    Message(usize),
}

impl Message {
    #[inline]
    pub fn position(&self, number: u64) -> Option<usize> {
        // Most messages number their fields from 1 with no gaps.
        let guess = (number as usize).wrapping_sub(1);
        if self
            .fields
            .get(guess)
            .is_some_and(|field| field.number == number)
        {
            return Some(guess);
        }
        self.fields
            .binary_search_by_key(&number, |field| field.number)
            .ok()
    }
}
