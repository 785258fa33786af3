//! A Protobuf schema as a flat table of the messages that its own messages can reach.

use super::scalar::Scalar;
use crate::schema::LabelId;

pub(crate) struct Types {
    pub(super) messages: Vec<Message>,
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
    pub nested: Siblings,
    pub is_map_entry: bool,
    /// StringValue and its kin, whose field stands for the field that holds them.
    pub is_wrapper: bool,
    pub repeated_fields: usize,
}

pub(super) struct Field {
    pub number: u64,
    pub name: String,
    pub label: LabelId,
    pub tags: Vec<LabelId>,
    pub holds: Holds,
    /// For a repeated field or a map, its place among those of its message.
    pub repeated: Option<usize>,
    /// Writers leave it out when it is zero.
    pub omits_zero: bool,
}

pub(super) enum Holds {
    Scalar(Scalar),
    Message(usize),
    Group(usize),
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
