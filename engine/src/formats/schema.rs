//! A schema of any format, compiled.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

use super::candidates::Candidate;
use super::{avro, cells, connect, json, protobuf};
use crate::schema::{Label, Labels, SchemaFormat, SchemaSource};
use crate::walk::{TOO_DEEP, WalkError};

/// A schema ready for walking. Compile each one once: plans are cached by its identity.
pub struct Schema {
    pub(crate) serial: u64,
    pub(crate) labels: Vec<Label>,
    /// See [`Labels::is_open`].
    pub(crate) is_open: bool,
    pub(crate) types: Types,
    /// If there are any, a record is read under one of them or not at all.
    pub(super) candidates: Vec<Candidate>,
}

pub(crate) enum Types {
    Avro(avro::Types),
    Protobuf(protobuf::Types),
    Json(json::Types),
    Connect(connect::Types),
    /// One string, with nothing around it.
    Text,
    Cells(cells::Columns),
    #[cfg(feature = "arrow")]
    Arrow(super::arrow::Types),
    Invalid(String),
}

impl Schema {
    /// A schema that will not parse makes its records unreadable, with the reason.
    pub fn compile(source: &SchemaSource) -> Schema {
        if source.format == SchemaFormat::Candidates {
            return Self::of_candidates(&source.text);
        }
        Self::build(|labels| match source.format {
            SchemaFormat::Candidates => Err("it is several schemas".into()),
            SchemaFormat::Avro => avro::compile(source, labels).map(Types::Avro),
            SchemaFormat::Protobuf => protobuf::compile(source, labels).map(Types::Protobuf),
            SchemaFormat::Json => json::compile(source, labels).map(Types::Json),
        })
    }

    /// For a value that is one string, whatever it looks like: a line of a text file.
    pub fn of_text() -> Schema {
        Self::build(|_| Ok(Types::Text))
    }

    #[deprecated(note = "use `of_text`, `of_cells` or `of_arrow`, which need no Avro encoding")]
    pub fn of_layout(layout: &avro::Layout) -> Schema {
        Self::build(|labels| avro::of_layout(layout, labels).map(Types::Avro))
    }

    /// None if the text is not a schema that Connect's JSON converter accepts.
    pub(crate) fn of_connect(text: &[u8]) -> Option<Schema> {
        let schema = Self::build(|labels| connect::compile(text, labels).map(Types::Connect));
        matches!(schema.types, Types::Connect(_)).then_some(schema)
    }

    /// The length of the Avro datum that `bytes` starts with, or why there is none.
    pub fn measure(&self, bytes: &[u8]) -> Result<usize, &str> {
        match &self.types {
            Types::Avro(types) => types.measure(bytes).map_err(|error| match error {
                WalkError::TooDeep => TOO_DEEP,
                _ => "it does not follow its schema",
            }),
            Types::Invalid(reason) => Err(reason),
            _ => Err("its schema is not Avro"),
        }
    }

    /// Whether it describes one value, with no fields.
    pub(crate) fn is_scalar(&self) -> bool {
        match &self.types {
            Types::Avro(types) => types.is_scalar(),
            other => matches!(other, Types::Text),
        }
    }

    pub(super) fn build(compile: impl FnOnce(&mut Labels) -> Result<Types, String>) -> Schema {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let mut labels = Labels::default();
        let types = compile(&mut labels);
        let types = types.unwrap_or_else(|reason| {
            let reason: String = reason.chars().take(300).collect();
            Types::Invalid(format!("its schema does not parse: {reason}"))
        });
        Schema {
            serial: SERIAL.fetch_add(1, Ordering::Relaxed),
            labels: labels.list,
            is_open: labels.is_open,
            types,
            candidates: Vec::new(),
        }
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Schema")
            .field("serial", &self.serial)
            .finish_non_exhaustive()
    }
}
