//! Follows `$ref` and the keywords that combine JSON Schemas.

use foldhash::{HashMap, HashSet};
use serde_json::Value as Json;

use super::schema::zero_of_format;
use crate::schema::SchemaSource;

const ALTERNATIVES: [&str; 2] = ["anyOf", "oneOf"];
const MAX_REFERENCE_CHAIN: usize = 64;

/// The schema's own text, then those of its references, each with its name.
pub(super) struct Documents(Vec<(String, Json)>);

/// A value in one of the documents.
#[derive(Clone, Copy)]
pub(super) struct Node<'a> {
    pub json: &'a Json,
    document: usize,
}

impl<'a> Node<'a> {
    pub fn identity(&self) -> usize {
        std::ptr::from_ref(self.json).addr()
    }

    pub fn get(self, name: &str) -> Option<Self> {
        self.json.get(name).map(|json| Self { json, ..self })
    }

    pub fn item(self, index: usize) -> Option<Self> {
        self.json.get(index).map(|json| Self { json, ..self })
    }

    pub fn children(self) -> impl Iterator<Item = Self> {
        let members = self
            .json
            .as_object()
            .into_iter()
            .flat_map(|members| members.values());
        let items = self.json.as_array().into_iter().flatten();
        members.chain(items).map(move |json| Self { json, ..self })
    }

    fn listed(self, keyword: &str) -> impl Iterator<Item = Self> + use<'a> {
        self.get(keyword).into_iter().flat_map(Self::children)
    }

    /// The schema at or below this one that has this `$id` or `$anchor`.
    fn find(self, keyword: &str, wanted: &str) -> Option<Self> {
        let is_it = self.json.get(keyword).is_some_and(|name| name == wanted);
        if is_it {
            Some(self)
        } else {
            self.children()
                .find_map(|child| child.find(keyword, wanted))
        }
    }
}

impl Documents {
    pub fn parse(source: &SchemaSource) -> Result<Self, String> {
        let references = source
            .references
            .iter()
            .map(|other| (other.name.as_str(), &other.text));
        let parsed = [("", &source.text)]
            .into_iter()
            .chain(references)
            .map(|(name, text)| {
                Ok((
                    name.to_owned(),
                    serde_json::from_str(text).map_err(|error| error.to_string())?,
                ))
            });
        parsed.collect::<Result<_, String>>().map(Self)
    }

    pub fn root(&self) -> Node<'_> {
        self.top(0)
    }

    fn top(&self, document: usize) -> Node<'_> {
        Node {
            json: &self.0[document].1,
            document,
        }
    }

    /// These schemas, and all that they refer to or combine for the same place.
    pub fn expand<'a>(&'a self, nodes: &[Node<'a>]) -> Result<Vec<Node<'a>>, String> {
        let (mut found, mut seen) = (Vec::new(), HashSet::default());
        let mut pending: std::collections::VecDeque<Node> = nodes.iter().copied().collect();
        while let Some(node) = pending.pop_front() {
            if !seen.insert(node.identity()) {
                continue;
            }
            found.push(node);
            pending.extend(self.target(node)?);
            for keyword in ["allOf", "anyOf", "oneOf", "dependentSchemas"] {
                pending.extend(node.listed(keyword));
            }
            pending.extend(
                ["then", "else"]
                    .into_iter()
                    .filter_map(|keyword| node.get(keyword)),
            );
        }
        Ok(found)
    }

    /// An unresolved reference is an error: it could hide a tag.
    fn target<'a>(&'a self, node: Node<'a>) -> Result<Option<Node<'a>>, String> {
        let Some(reference) = node.json.get("$ref").and_then(Json::as_str) else {
            return Ok(None);
        };
        let (address, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let target = self
            .document(node, address)
            .and_then(|top| match fragment.as_bytes() {
                [] | [b'/', ..] => {
                    let json = top.json.pointer(&percent_decoded(fragment))?;
                    Some(Node { json, ..top })
                }
                _ => top
                    .find("$anchor", fragment)
                    .or_else(|| top.find("$id", &format!("#{fragment}"))),
            });
        target
            .map(Some)
            .ok_or_else(|| format!("$ref {reference:?} leads nowhere"))
    }

    fn document(&self, from: Node, address: &str) -> Option<Node<'_>> {
        if address.is_empty() {
            return Some(self.top(from.document));
        }
        let all = || 0..self.0.len();
        let file = |address: &'_ str| address.rsplit('/').next().unwrap_or_default().to_owned();
        let by_name = all()
            .find(|&index| self.0[index].0 == address)
            .map(|index| self.top(index));
        by_name
            .or_else(|| all().find_map(|index| self.top(index).find("$id", address)))
            .or_else(|| {
                let is_it = |&index: &usize| {
                    let id = self.0[index].1.get("$id").and_then(Json::as_str);
                    id.into_iter()
                        .chain([self.0[index].0.as_str()])
                        .any(|name| file(name) == file(address))
                };
                all().find(is_it).map(|index| self.top(index))
            })
    }

    /// If an envelope would fail validation against this schema, what to call its type.
    pub fn refuses_envelope(&self, node: Node) -> Option<&'static str> {
        self.refusal(node, 0, &mut HashMap::default())
    }

    fn refusal(
        &self,
        node: Node,
        depth: usize,
        known: &mut HashMap<usize, Option<&'static str>>,
    ) -> Option<&'static str> {
        if let Some(&answer) = known.get(&node.identity()) {
            return answer;
        }
        if depth > MAX_REFERENCE_CHAIN {
            return Some("a type defined through so many references");
        }
        known.insert(node.identity(), None);
        let mut required = self
            .target(node)
            .ok()
            .flatten()
            .into_iter()
            .chain(node.listed("allOf"));
        let answer = own_refusal(node.json)
            .or_else(|| required.find_map(|part| self.refusal(part, depth + 1, known)))
            .or_else(|| {
                ALTERNATIVES.into_iter().find_map(|keyword| {
                    let options = node
                        .listed(keyword)
                        .map(|one| self.refusal(one, depth + 1, known));
                    options.collect::<Option<Vec<_>>>()?.last().copied()
                })
            });
        known.insert(node.identity(), answer);
        answer
    }
}

fn own_refusal(schema: &Json) -> Option<&'static str> {
    let allows_string = match schema.get("type") {
        Some(Json::Array(types)) => types.iter().any(|name| name == "string"),
        Some(name) => name == "string",
        None => true,
    };
    let has = |keyword| schema.get(keyword).is_some();
    let format = schema.get("format").and_then(Json::as_str);
    if has("enum") || has("const") {
        Some("an enum")
    } else if !allows_string {
        Some("a type that is not a string")
    } else if has("pattern") || has("maxLength") || format.and_then(zero_of_format).is_some() {
        Some("a string with a format, pattern or maxLength")
    } else {
        None
    }
}

fn percent_decoded(fragment: &str) -> String {
    let mut pieces = fragment.split('%');
    let mut bytes = pieces.next().unwrap_or_default().as_bytes().to_vec();
    for piece in pieces {
        match piece
            .get(..2)
            .and_then(|digits| u8::from_str_radix(digits, 16).ok())
        {
            Some(byte) => bytes.extend([&[byte], &piece.as_bytes()[2..]].concat()),
            None => bytes.extend([b"%", piece.as_bytes()].concat()),
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
