//! What a JSON Schema says about each place: titles, tags, and whether an envelope would be valid.
//!
//! Records are not validated. Where `oneOf` and its kin offer several schemas for one place, the
//! place gets the titles and tags of all of them, which errs towards protecting.

use std::collections::BTreeSet;

use foldhash::HashMap;
use serde_json::Value as Json;

use super::references::{Documents, Node};
use crate::crypto::Content;
use crate::schema::SchemaSource;
use crate::schema::{Label, LabelId, Labels};
use crate::walk::Container;
use crate::walk::{Kind, Step, Value};

const MAX_SHAPES: usize = 50_000;

pub(crate) struct Types {
    /// The first is the root.
    pub(super) shapes: Vec<Shape>,
}

#[derive(Default)]
pub(super) struct Shape {
    pub title: Option<String>,
    pub marks: Vec<LabelId>,
    properties: HashMap<Box<[u8]>, usize>,
    other_properties: Option<usize>,
    first_items: Vec<usize>,
    other_items: Option<usize>,
    /// Why an envelope would be invalid here.
    too_narrow: Option<&'static str>,
    /// What masks must write, where an empty string or 0 would be invalid.
    zero_string: Option<String>,
    zero_literal: Option<String>,
}

impl Shape {
    pub fn member<'a>(&self, name: &'a [u8]) -> (Step<'a>, Option<usize>) {
        match (self.properties.get(name), self.other_properties) {
            (Some(&shape), _) => (Step::Field(name), Some(shape)),
            (None, Some(shape)) => (Step::MapKey(name), Some(shape)),
            (None, None) => (Step::FreeKey(name), None),
        }
    }

    pub fn element(&self, index: usize) -> Option<usize> {
        self.first_items.get(index).copied().or(self.other_items)
    }

    /// None for an object with declared properties, which like an Avro record is never emptied.
    pub fn container(shape: Option<&Self>, is_object: bool) -> Option<Container> {
        let is_typed = shape.is_some_and(|shape| shape.too_narrow.is_some());
        match (is_object, is_typed) {
            (true, _) if shape.is_some_and(|shape| !shape.properties.is_empty()) => None,
            (true, true) => Some(Container::Map),
            (true, false) => Some(Container::FreeObject),
            (false, true) => Some(Container::Array),
            (false, false) => Some(Container::FreeArray),
        }
    }

    pub fn constrain<'a>(&'a self, value: Value<'a>) -> Value<'a> {
        let Some(too_narrow) = self.too_narrow else {
            return value;
        };
        let value = Value {
            too_narrow: Some(too_narrow),
            ..value
        };
        match if value.content == Content::Raw {
            &self.zero_string
        } else {
            &self.zero_literal
        } {
            Some(zero) => Value {
                kind: Kind::Other,
                zero: zero.as_bytes(),
                ..value
            },
            None => value,
        }
    }
}

pub(crate) fn compile(source: &SchemaSource, labels: &mut Labels) -> Result<Types, String> {
    let documents = Documents::parse(source)?;
    let mut table = Table {
        documents: &documents,
        ids: HashMap::default(),
        places: Vec::new(),
    };
    table.intern(vec![documents.root()]);
    let mut shapes = Vec::new();
    while let Some(place) = table.places.get(shapes.len()).cloned() {
        if table.places.len() > MAX_SHAPES {
            return Err(format!("it describes over {MAX_SHAPES} places"));
        }
        shapes.push(table.shape(&place, labels)?);
    }
    Ok(Types { shapes })
}

struct Table<'a> {
    documents: &'a Documents,
    ids: HashMap<Vec<usize>, usize>,
    /// For each shape, the schemas that its parents give it.
    places: Vec<Vec<Node<'a>>>,
}

impl<'a> Table<'a> {
    fn intern(&mut self, mut nodes: Vec<Node<'a>>) -> Option<usize> {
        nodes.retain(|node| node.json.is_object());
        nodes.sort_by_key(Node::identity);
        nodes.dedup_by_key(|node| node.identity());
        let key: Vec<usize> = nodes.iter().map(Node::identity).collect();
        (!key.is_empty()).then(|| {
            *self.ids.entry(key).or_insert_with(|| {
                self.places.push(nodes);
                self.places.len() - 1
            })
        })
    }

    fn shape(&mut self, place: &[Node<'a>], labels: &mut Labels) -> Result<Shape, String> {
        let nodes = self.documents.expand(place)?;
        let all = |keyword: &'static str| nodes.iter().filter_map(move |node| node.get(keyword));
        let mut shape = Shape::default();
        for title in all("title").filter_map(|title| title.json.as_str()) {
            shape.title.get_or_insert(title.into());
            shape.marks.push(labels.add(Label::Record(title.into())));
        }
        shape
            .marks
            .extend(all("confluent:tags").flat_map(|tags| labels.add_tags(Some(tags.json))));

        let declared = all("properties").filter_map(|properties| properties.json.as_object());
        for name in declared
            .flat_map(|members| members.keys())
            .collect::<BTreeSet<_>>()
        {
            let schemas = all("properties").filter_map(|properties| properties.get(name));
            if let Some(index) = self.intern(schemas.collect()) {
                shape.properties.insert(name.as_bytes().into(), index);
            }
        }
        let patterned = all("patternProperties").flat_map(Node::children);
        shape.other_properties =
            self.intern(all("additionalProperties").chain(patterned).collect());

        let tuples = || {
            all("prefixItems")
                .chain(all("items"))
                .filter(|node| node.json.is_array())
        };
        let rest = || all("items").chain(all("additionalItems"));
        for index in 0.. {
            let mut schemas: Vec<_> = tuples().filter_map(|tuple| tuple.item(index)).collect();
            if schemas.is_empty() {
                break;
            }
            schemas.extend(rest().filter(|_| all("prefixItems").next().is_none()));
            let Some(item) = self.intern(schemas) else {
                break;
            };
            shape.first_items.push(item);
        }
        shape.other_items = self.intern(rest().collect());

        shape.too_narrow = place
            .iter()
            .find_map(|&node| self.documents.refuses_envelope(node));
        let constants = all("enum").flat_map(Node::children).chain(all("const"));
        let constants: Vec<&Json> = constants.map(|node| node.json).collect();
        let formatted = all("format").find_map(|format| zero_of_format(format.json.as_str()?));
        shape.zero_string = constants
            .iter()
            .find_map(|json| json.as_str())
            .or(formatted)
            .map(Into::into);
        let literal = constants
            .iter()
            .find(|json| json.is_number() || json.is_boolean());
        shape.zero_literal = literal.map(ToString::to_string);
        Ok(shape)
    }
}

/// Formats that consumers parse into another type, and a harmless value of each.
pub(super) fn zero_of_format(format: &str) -> Option<&'static str> {
    Some(match format {
        "date" => "1970-01-01",
        "date-time" => "1970-01-01T00:00:00Z",
        "time" => "00:00:00Z",
        "duration" => "PT0S",
        "uuid" => "00000000-0000-0000-0000-000000000000",
        "email" | "idn-email" => "masked@example.invalid",
        "ipv4" => "0.0.0.0",
        "ipv6" => "::",
        "hostname" | "idn-hostname" => "example.invalid",
        _ => return None,
    })
}
