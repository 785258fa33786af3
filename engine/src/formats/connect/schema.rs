//! The schema that Connect's JSON converter embeds, and how it reads each type.

use std::sync::{LazyLock, OnceLock};

use base64_simd::STANDARD;
use foldhash::HashMap;
use serde_json::Value as Json;
use topicveil_detect::{Detector, Detectors};

use super::PAYLOAD;
use super::maps::repeated_keys;
use crate::crypto::Content;
use crate::formats::avro::TimeOfDay;
use crate::formats::json::{self, Scanner};
use crate::formats::semantic::{Semantic, date_unit};
use crate::schema::{Label, LabelId, Labels};
use crate::walk::{
    Container, DECIMAL, DateUnit, Kind, Namesake, Place, Step, Target, Value, Visitor, WalkResult,
};

const CONNECT_DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";
const CONNECT_TIME: &str = "org.apache.kafka.connect.data.Time";
const MILLISECONDS: TimeOfDay = TimeOfDay(86_400_000);
const DEBEZIUM_DECIMAL: &str = "io.debezium.data.VariableScaleDecimal";
/// The record brings its own names, so findings repeat none that is longer.
const MAX_NAME_BYTES: usize = 256;

#[derive(Default)]
pub(crate) struct Types {
    /// Empty for `"schema": null`, which the converter writes for data that has none.
    pub(super) shapes: Vec<Shape>,
    /// Whether the row declares a field named `payload`.
    pub(super) namesake: Namesake,
    embedded_shapes: OnceLock<Vec<Shape>>,
}

#[derive(Clone)]
pub(super) struct Shape {
    /// A struct's name.
    name: Option<(String, [LabelId; 1])>,
    holds: FieldType,
}

#[derive(Clone)]
enum FieldType {
    Boolean,
    Number(Kind, Option<DateUnit>),
    Time,
    String(Option<Semantic>),
    Bytes(Option<Semantic>),
    /// With its scale.
    Decimal(usize),
    Array(usize),
    /// An object if its keys are strings, and otherwise an array of entries.
    Map {
        entry: usize,
        values: usize,
    },
    /// The array of a key and its value.
    Entry([usize; 2]),
    Struct(HashMap<Box<[u8]>, Field>),
}

#[derive(Clone)]
struct Field {
    shape: usize,
    /// A connector that infers a schema makes a field of each key in a document.
    is_named_by_data: bool,
}

fn is_data(name: &str) -> bool {
    static DETECTORS: LazyLock<Detectors> = LazyLock::new(|| {
        // The later kinds are words too, and would take a column's name for data.
        let all = Detector::ORIGINAL.iter().copied();
        Detectors::new(&all.filter(|&it| it != Detector::Person).collect::<Vec<_>>())
    });
    name.len() > MAX_NAME_BYTES || {
        let mut spans = Vec::new();
        DETECTORS.find(name.as_bytes(), None, &mut spans);
        !spans.is_empty()
    }
}

pub(crate) fn compile(text: &[u8], labels: &mut Labels) -> Result<Types, String> {
    let schema: Json = match serde_json::from_slice(text) {
        Ok(schema) => schema,
        // A struct that nests too deep or has stray bytes gives no types, but it is a wrapper still.
        Err(_) if memchr::memmem::find(text, b"\"struct\"").is_some() => Json::Null,
        Err(error) => return Err(error.to_string()),
    };
    let mut types = Types::default();
    if !schema.is_null() {
        types
            .add(&schema, labels)
            .ok_or("it is not a Connect schema")?;
        types.namesake = types.namesake_in(0);
    }
    Ok(types)
}

impl Types {
    pub fn is_empty(&self) -> bool {
        self.shapes.is_empty()
    }

    /// For a wrapper inside another record. Names are left out, since rules are bound to that
    /// record's. Bytes stay text, since no reader looks for an envelope in base64 there.
    pub(super) fn embedded_shapes(&self) -> &[Shape] {
        let embedded = |shape: &Shape| Shape {
            name: None,
            holds: match &shape.holds {
                FieldType::Bytes(_) => FieldType::String(None),
                other => other.clone(),
            },
        };
        self.embedded_shapes
            .get_or_init(|| self.shapes.iter().map(embedded).collect())
    }

    fn namesake_in(&self, shape: usize) -> Namesake {
        match &self.shapes[shape].holds {
            FieldType::Array(items) => self.namesake_in(*items),
            FieldType::Struct(fields) if fields.contains_key(PAYLOAD.as_bytes()) => {
                Namesake::Present
            }
            _ => Namesake::Absent,
        }
    }

    fn push(&mut self, holds: FieldType) -> usize {
        self.shapes.push(Shape { name: None, holds });
        self.shapes.len() - 1
    }

    fn add(&mut self, schema: &Json, labels: &mut Labels) -> Option<usize> {
        let (index, name) = (self.push(FieldType::Boolean), schema["name"].as_str());
        self.shapes[index].holds = match schema["type"].as_str()? {
            "boolean" => FieldType::Boolean,
            "int32" if name == Some(CONNECT_TIME) => FieldType::Time,
            "int8" | "int16" | "int32" => FieldType::Number(Kind::Int, name.and_then(date_unit)),
            "int64" => FieldType::Number(Kind::Long, name.and_then(date_unit)),
            "float" => FieldType::Number(Kind::Float, None),
            "double" => FieldType::Number(Kind::Double, None),
            "string" => FieldType::String(
                name.and_then(|it| Semantic::of_string(it, &schema["parameters"])),
            ),
            "bytes" if name == Some(CONNECT_DECIMAL) => {
                let scale = schema["parameters"]["scale"].as_str();
                FieldType::Decimal(scale.and_then(|it| it.parse().ok()).unwrap_or(0))
            }
            "bytes" => FieldType::Bytes(None),
            "array" => FieldType::Array(self.add(&schema["items"], labels)?),
            "map" => {
                let keys = self.add(&schema["keys"], labels)?;
                let values = self.add(&schema["values"], labels)?;
                let entry = self.push(FieldType::Entry([keys, values]));
                FieldType::Map { entry, values }
            }
            "struct" => {
                let label = name.map(|it| (it.into(), [labels.add(Label::Record(it.into()))]));
                self.shapes[index].name = label;
                let mut fields = HashMap::default();
                for field in schema["fields"].as_array()? {
                    let (field_name, shape) = (field["field"].as_str()?, self.add(field, labels)?);
                    if (name, field_name) == (Some(DEBEZIUM_DECIMAL), "value") {
                        self.shapes[shape].holds = FieldType::Decimal(0);
                    } else if let FieldType::Bytes(semantic) = &mut self.shapes[shape].holds {
                        *semantic = name.and_then(|it| Semantic::of_member(it, field_name));
                    }
                    let field = Field {
                        shape,
                        is_named_by_data: is_data(field_name),
                    };
                    fields.insert(field_name.as_bytes().into(), field);
                }
                FieldType::Struct(fields)
            }
            _ => return None,
        };
        Some(index)
    }
}

impl json::Shape for Shape {
    fn title(&self) -> Option<&str> {
        let name = self.name.as_ref().map(|(name, _)| name.as_str());
        name.filter(|it| it.len() <= MAX_NAME_BYTES)
    }

    fn marks(&self) -> &[LabelId] {
        self.name.as_ref().map_or(&[], |(_, marks)| marks)
    }

    fn member<'a>(&self, name: &'a [u8]) -> (Step<'a>, Option<usize>) {
        match &self.holds {
            FieldType::Struct(fields) => match fields.get(name) {
                Some(field) if field.is_named_by_data => (Step::MapKey(name), Some(field.shape)),
                Some(field) => (Step::Field(name), Some(field.shape)),
                None => (Step::FreeKey(name), None),
            },
            FieldType::Map { values, .. } => (Step::MapKey(name), Some(*values)),
            _ => (Step::FreeKey(name), None),
        }
    }

    fn declares(&self, name: &[u8]) -> bool {
        matches!(&self.holds, FieldType::Struct(fields) if fields.contains_key(name))
    }

    fn element(&self, index: usize) -> Option<usize> {
        match self.holds {
            FieldType::Array(items) | FieldType::Map { entry: items, .. } => Some(items),
            FieldType::Entry(pair) => pair.get(index).copied(),
            _ => None,
        }
    }

    fn container(&self, _: bool) -> Option<Container> {
        match self.holds {
            FieldType::Array(_) => Some(Container::Array),
            FieldType::Map { .. } => Some(Container::Map),
            _ => None,
        }
    }

    /// Keys that are not strings are walked as values, and a mask may make them all alike.
    fn spans_values(&self, is_object: bool) -> bool {
        !is_object && matches!(self.holds, FieldType::Map { .. })
    }

    fn is_spoiled(&self, shapes: &[Self], before: &[u8], after: &[u8]) -> bool {
        let repeated = |text| repeated_keys(self, shapes, &mut Scanner::new(text, 0)).ok();
        repeated(after) > repeated(before)
    }

    fn leaf<V: Visitor>(
        &self,
        visitor: &mut V,
        place: &Place<V::State>,
        mut value: Value,
        target: Target,
    ) -> WalkResult {
        let is_literal = value.content == Content::Json;
        let (kind, type_name) = match self.holds {
            FieldType::String(Some(ref semantic)) if !is_literal => {
                return visitor.leaf(place, &semantic.value(value.stored), target);
            }
            FieldType::Bytes(_) | FieldType::Decimal(_) if !is_literal => {
                return self.base64_leaf(visitor, place, value, target);
            }
            FieldType::Time if is_literal => {
                value.constraint = Some(&MILLISECONDS);
                (Kind::Int, "a number or date")
            }
            FieldType::Number(kind, unit) if is_literal => {
                value.date_unit = unit;
                (kind, "a number or date")
            }
            FieldType::Decimal(_) => (Kind::Other, DECIMAL),
            FieldType::Boolean if is_literal => (Kind::Other, "a boolean"),
            // A string, or not what the schema says: an envelope does no more harm than that.
            _ => return visitor.leaf(place, &value, target),
        };
        let typed = Value {
            kind,
            too_narrow: Some(type_name),
            is_free: false,
            ..value
        };
        visitor.leaf(place, &typed, target)
    }
}

impl Shape {
    fn base64_leaf<V: Visitor>(
        &self,
        visitor: &mut V,
        place: &Place<V::State>,
        text: Value,
        target: Target,
    ) -> WalkResult {
        let mut bytes = visitor.scratch().take_buffer();
        if STANDARD.decode_append(text.stored, &mut bytes).is_err() {
            return visitor.leaf(place, &text, target);
        }
        let mut digits = visitor.scratch().take_buffer();
        let value = match self.holds {
            FieldType::Decimal(scale) => Value::decimal(&bytes, scale, &[0], &mut digits),
            FieldType::Bytes(Some(ref semantic)) => semantic.value(&bytes),
            _ => Value::text(Kind::Bytes, &bytes),
        };
        let encode = &|stored: &[u8], content, out: &mut Vec<u8>| {
            if content == Content::Json {
                return json::encode(stored, content, out);
            }
            out.push(b'"');
            STANDARD.encode_append(stored, out);
            out.push(b'"');
            Some(())
        };
        visitor.leaf(
            place,
            &value,
            Target {
                edits: target.edits,
                span: target.span,
                encode,
            },
        )?;
        visitor.scratch().keep_buffer(bytes);
        visitor.scratch().keep_buffer(digits);
        Ok(())
    }
}
