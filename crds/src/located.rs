//! YAML that remembers the line of each value, so that any later complaint can name one.

use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::Spanned;

#[derive(Clone, Debug)]
pub(crate) struct Located {
    pub line: u64,
    node: Node,
}

#[derive(Clone, Debug)]
enum Node {
    Scalar(Value),
    List(Vec<Located>),
    Map(Vec<(String, Located)>),
}

impl Located {
    pub fn get(&self, name: &str) -> Option<&Located> {
        match &self.node {
            Node::Map(entries) => entries
                .iter()
                .find(|entry| entry.0 == name)
                .map(|entry| &entry.1),
            Node::List(items) => items.get(name.parse::<usize>().ok()?),
            Node::Scalar(_) => None,
        }
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        match &self.get(name)?.node {
            Node::Scalar(value) => value.as_str(),
            _ => None,
        }
    }

    pub fn empty_map(line: u64) -> Self {
        Self {
            line,
            node: Node::Map(Vec::new()),
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        let entries = match &self.node {
            Node::Map(entries) => entries.as_slice(),
            _ => &[],
        };
        entries.iter().map(|entry| entry.0.as_str())
    }

    pub fn items(&self) -> &[Located] {
        match &self.node {
            Node::List(items) => items,
            _ => &[],
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.node, Node::Scalar(Value::Null))
    }

    /// The line of the deepest value that exists along a path such as `rules[2].regex`.
    pub fn line_of(&self, path: &str) -> u64 {
        let mut steps = path.split(['.', '[', ']']).filter(|step| !step.is_empty());
        let mut found = self;
        while let Some(next) = steps.next().and_then(|step| found.get(step)) {
            found = next;
        }
        found.line
    }

    pub fn to_json(&self) -> Value {
        match &self.node {
            Node::Scalar(value) => value.clone(),
            Node::List(items) => items.iter().map(Located::to_json).collect(),
            Node::Map(entries) => entries
                .iter()
                .map(|(name, value)| (name.clone(), value.to_json()))
                .collect(),
        }
    }
}

impl<'de> Deserialize<'de> for Located {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = Spanned::<Node>::deserialize(deserializer)?;
        Ok(Self {
            line: spanned.referenced.line(),
            node: spanned.value,
        })
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

macro_rules! visit_scalars {
    ($($method:ident($type:ty)),*) => {
        $(fn $method<E>(self, value: $type) -> Result<Node, E> {
            Ok(Node::Scalar(value.into()))
        })*
    };
}

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a YAML value")
    }

    visit_scalars!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Node, A::Error> {
        let mut entries = Vec::new();
        while let Some(name) = map.next_key::<Spanned<String>>()? {
            let value = Located {
                line: name.referenced.line(),
                ..map.next_value()?
            };
            // Kubernetes reads `field:` with no value as an absent field.
            if !value.is_null() {
                entries.push((name.value, value));
            }
        }
        Ok(Node::Map(entries))
    }
}
