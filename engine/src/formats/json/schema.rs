//! What a JSON Schema says about each place: titles, tags, and what may be written there.
//!
//! Records are not validated. Where `oneOf` and its kin offer several schemas for one place, the
//! place gets the titles and tags of all of them, which errs towards protecting.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::keywords;
use super::restrictions::Restrictions;
use super::subschema::{Applied, Id, JsonType, Keyword, Members, Subschemas};
use crate::formats::path_tags::{PathTags, TriePosition};
use crate::schema::{Label, LabelId, Labels, SchemaSource};
use crate::walk::{Container, Step};

const MAX_SHAPES: usize = 50_000;
/// Keywords looked at, over all places.
const MAX_STEPS: usize = 10_000_000;

pub(crate) struct Types {
    /// The first is the root.
    pub(super) shapes: Vec<Shape>,
}

pub(super) struct Shape {
    pub title: Option<String>,
    pub marks: Vec<LabelId>,
    pub restrictions: Restrictions,
    properties: HashMap<Box<[u8]>, usize>,
    other_properties: Option<usize>,
    first_items: Vec<Option<usize>>,
    other_items: Option<usize>,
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
        *self.first_items.get(index).unwrap_or(&self.other_items)
    }

    /// None for an object with declared properties, which like an Avro record is never emptied.
    pub fn container(&self, is_object: bool) -> Option<Container> {
        if is_object && !self.properties.is_empty() {
            return None;
        }
        let is_typed = self.restrictions.too_narrow(false).is_some();
        Some(match (is_object, is_typed) {
            (true, true) => Container::Map,
            (true, false) => Container::FreeObject,
            (false, true) => Container::Array,
            (false, false) => Container::FreeArray,
        })
    }
}

pub(crate) fn compile(source: &SchemaSource, labels: &mut Labels) -> Result<Types, String> {
    let (all, path_tags) = (
        Arc::new(keywords::read(source)?),
        PathTags::new(&source.tags)?,
    );
    let root = ShapeKey {
        subschemas: vec![Applied::always(0)],
        path: path_tags.advance(&path_tags.start(), "$"),
        tags: Vec::new(),
    };
    let mut table = Table {
        all: &all,
        path_tags,
        labels,
        ids: HashMap::default(),
        places: Vec::new(),
        steps: MAX_STEPS,
    };
    table.intern(root);
    let mut shapes = Vec::new();
    while let Some(place) = table.places.get(shapes.len()).cloned() {
        if table.places.len() > MAX_SHAPES {
            return Err(format!("it describes over {MAX_SHAPES} places"));
        }
        shapes.push(table.shape(&place)?);
    }
    Ok(Types { shapes })
}

/// Places that share subschemas get shapes of their own if `metadata.tags` tells them apart.
#[derive(Clone, PartialEq, Eq, Hash)]
struct ShapeKey {
    /// Those that its parents give it.
    subschemas: Vec<Applied>,
    path: TriePosition,
    /// Those that its path gives it.
    tags: Vec<LabelId>,
}

/// A keyword, and whether it holds only for some records.
type AppliedKeyword<'a> = (&'a Keyword, bool);

struct Table<'a> {
    all: &'a Arc<Subschemas>,
    path_tags: PathTags<'a>,
    labels: &'a mut Labels,
    ids: HashMap<ShapeKey, usize>,
    places: Vec<ShapeKey>,
    steps: usize,
}

impl<'a> Table<'a> {
    fn intern(&mut self, mut place: ShapeKey) -> usize {
        // Of two alike, the unconditional one sorts first and stays.
        place.subschemas.sort_unstable();
        place.subschemas.dedup_by_key(|it| it.id);
        place.tags.sort_unstable();
        place.tags.dedup();
        *self.ids.entry(place).or_insert_with_key(|place| {
            self.places.push(place.clone());
            self.places.len() - 1
        })
    }

    fn spend(&mut self, steps: usize) -> Result<(), String> {
        let left = self.steps.checked_sub(steps);
        self.steps = left.ok_or("its alternatives combine in too many ways")?;
        Ok(())
    }

    fn keywords(
        &mut self,
        place: &ShapeKey,
        of: JsonType,
    ) -> Result<Vec<AppliedKeyword<'a>>, String> {
        let all = self.all;
        let expanded = all.expand(&place.subschemas, of);
        let said = expanded.iter().flat_map(|applied| {
            all.keywords(applied.id)
                .iter()
                .map(|it| (it, applied.is_conditional))
        });
        let said: Vec<_> = said.collect();
        self.spend(expanded.len() + said.len())?;
        Ok(said)
    }

    fn shape(&mut self, place: &ShapeKey) -> Result<Shape, String> {
        let (mut title, mut marks, mut tags) = (None, Vec::new(), place.tags.clone());
        for applied in self.all.expand(&place.subschemas, JsonType::Object) {
            let subschema = &self.all.0[applied.id];
            if let Some(own) = &subschema.title {
                title.get_or_insert_with(|| own.clone());
                marks.push(self.labels.add(Label::Record(own.clone())));
            }
            tags.extend(self.labels.add_tags(subschema.tags.as_ref()));
            for keyword in &subschema.keywords {
                // It could hide a tag.
                if let Keyword::Broken(reason) = keyword {
                    return Err(reason.clone());
                }
            }
        }
        // Titles first, as a rule's path names a record and then a tag.
        marks.extend(tags);
        let mut shape = Shape {
            title,
            marks,
            restrictions: Restrictions::new(self.all.clone(), &place.subschemas),
            properties: HashMap::default(),
            other_properties: None,
            first_items: Vec::new(),
            other_items: None,
        };
        self.add_properties(place, &mut shape)?;
        self.add_items(place, &mut shape)?;
        Ok(shape)
    }

    fn add_properties(&mut self, place: &ShapeKey, shape: &mut Shape) -> Result<(), String> {
        let (mut declared, mut others) = (BTreeMap::<&str, Vec<Applied>>::new(), Vec::new());
        let mut open: Vec<(&Members, bool)> = Vec::new();
        for (keyword, is_conditional) in self.keywords(place, JsonType::Object)? {
            match keyword {
                Keyword::Members(members) => {
                    self.spend(members.declared.len() + members.patterned.len())?;
                    for (name, &id) in &members.declared {
                        declared
                            .entry(name)
                            .or_default()
                            .push(Applied { id, is_conditional });
                    }
                    let is_patterned = !members.patterned.is_empty();
                    let ids = members
                        .patterned
                        .iter()
                        .map(|&(_, id)| id)
                        .chain(members.others);
                    let before = others.len();
                    others.extend(self.telling(ids, is_conditional || is_patterned));
                    open.extend((others.len() > before).then_some((members, is_conditional)));
                }
                &Keyword::Unevaluated(JsonType::Object, id) => {
                    others.extend(self.telling([id], true))
                }
                _ => {}
            }
        }
        for (name, mut subschemas) in declared {
            for &(members, is_conditional) in &open {
                self.spend(1 + 16 * members.patterned.len())?;
                subschemas.extend(self.telling(members.of(name), is_conditional));
            }
            let index = self.member(place, name, subschemas);
            shape.properties.insert(name.as_bytes().into(), index);
        }
        // Only a wildcard matches this name.
        shape.other_properties = (!others.is_empty()).then(|| self.member(place, "\0", others));
        Ok(())
    }

    fn member(&mut self, parent: &ShapeKey, name: &str, subschemas: Vec<Applied>) -> usize {
        let path = self.path_tags.advance(&parent.path, &format!(".{name}"));
        let tags = self.path_tags.labels_at(&path, self.labels);
        self.intern(ShapeKey {
            subschemas,
            path,
            tags,
        })
    }

    fn add_items(&mut self, place: &ShapeKey, shape: &mut Shape) -> Result<(), String> {
        let mut keywords = self.keywords(place, JsonType::Array)?;
        keywords.retain(|(keyword, _)| {
            use Keyword::{Contains, Items, Unevaluated};
            matches!(
                keyword,
                Items { .. } | Contains(..) | Unevaluated(JsonType::Array, _)
            )
        });
        if keywords.is_empty() {
            return Ok(());
        }
        let path = self.path_tags.advance_to_element(&place.path);
        let of_array = self.path_tags.labels_at(&place.path, self.labels);
        let mut tags = self.path_tags.labels_at(&path, self.labels);
        tags.retain(|tag| !of_array.contains(tag));
        for index in 0.. {
            self.spend(keywords.len())?;
            let (mut subschemas, mut is_in_tuple) = (Vec::new(), false);
            for &(keyword, is_conditional) in &keywords {
                match keyword {
                    Keyword::Items { first, rest } => {
                        is_in_tuple |= index < first.len();
                        let id = first.get(index).copied().or(*rest);
                        subschemas.extend(self.telling(id, is_conditional));
                    }
                    &Keyword::Contains(id, _) => subschemas.extend(self.telling([id], true)),
                    _ => {}
                }
            }
            for (keyword, _) in keywords.iter().filter(|_| !is_in_tuple) {
                if let &Keyword::Unevaluated(_, id) = *keyword {
                    subschemas.extend(self.telling([id], true));
                }
            }
            let (path, tags) = (path.clone(), tags.clone());
            let item = (!subschemas.is_empty()).then(|| {
                self.intern(ShapeKey {
                    subschemas,
                    path,
                    tags,
                })
            });
            if !is_in_tuple {
                shape.other_items = item;
                break;
            }
            shape.first_items.push(item);
        }
        Ok(())
    }

    /// Without `true` and `false`, which say nothing about a value that is there.
    fn telling(&self, ids: impl IntoIterator<Item = Id>, is_conditional: bool) -> Vec<Applied> {
        let ids = ids.into_iter().filter(|&id| !self.all.0[id].is_boolean);
        ids.map(|id| Applied { id, is_conditional }).collect()
    }
}
