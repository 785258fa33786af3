//! Decodes, for a condition, the values at the paths that it names.

pub(crate) mod envelopes;

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Map, Value as Json};
use topicveil_rules::Part;

use super::payload::Payload;
use super::{Context, Protection, RecordState, View};
use crate::crypto::{Content, Envelope};
use crate::formats::connect::{PAYLOAD, SCHEMA};
use crate::formats::json::Opening;
use crate::formats::{Schema, Types};
use crate::need::Need;
use crate::plan::{Selector, State, ValuesPlan};
use crate::resources::Resources;
use crate::rules::CompiledRule;
use crate::unread::UnreadCause;
use crate::walk::{
    DECIMAL, Edits, Namesake, Nesting, Place, Scratch, Step, Target, Tracker, Value, Visitor,
    WalkError, WalkResult,
};

const MAX_VALUES: usize = 10_000;
/// Nulls, and the records, maps and arrays around the values.
const MAX_OTHER_NODES: usize = 10 * MAX_VALUES;
/// Each node is found from the root by its names, which together may come to this much.
const MAX_PATH_BYTES: usize = 64 << 20;

/// The values that a condition names, as a tree of the record, unless a consumer might see others.
/// Without `waits`, so it is when its schema is out of reach.
pub(crate) fn run(
    values: &ValuesPlan,
    record: View,
    resources: &dyn Resources,
    waits: bool,
    work: &mut RecordState,
) -> Result<Option<Json>, Need> {
    run_after_masks(values, &[], record, resources, waits, work)
}

/// [`run`] for a stored record. What one of `masks` may have written is not what its writer sent.
pub(crate) fn run_after_masks(
    values: &ValuesPlan,
    masks: &[Arc<CompiledRule>],
    record: View,
    resources: &dyn Resources,
    waits: bool,
    work: &mut RecordState,
) -> Result<Option<Json>, Need> {
    let context = Context::new(resources, record, work);
    collect(values, Some(masks), context, record.value, waits)
}

/// A key or a value as it is, envelopes and all.
pub(crate) fn decode(
    whole: &ValuesPlan,
    part: Part,
    record: View,
    resources: &dyn Resources,
    work: &mut RecordState,
) -> Result<Option<Json>, Need> {
    let mut context = Context::new(resources, record, work);
    context.part = part;
    let bytes = if part == Part::Key {
        record.key
    } else {
        record.value
    };
    collect(whole, None, context, bytes, true)
}

/// With no `masks`, nothing that is protected is in doubt for that.
fn collect(
    ValuesPlan {
        plan,
        paths,
        is_shared,
    }: &ValuesPlan,
    masks: Option<&[Arc<CompiledRule>]>,
    context: Context,
    bytes: Option<&[u8]>,
    waits: bool,
) -> Result<Option<Json>, Need> {
    let Some(bytes) = bytes.filter(|it| context.as_envelope(it).is_none()) else {
        return Ok(None);
    };
    if context.is_blank(bytes) || paths.is_empty() {
        return Ok(Some(Map::new().into()));
    }
    let mut collector = Collector {
        context,
        selector: Selector::literal(plan),
        masks: masks.unwrap_or_default(),
        takes_envelopes: masks.is_none(),
        container_masks: BTreeSet::new(),
        tree: Json::Null,
        is_doubtful: false,
        values: 0,
        other_nodes: 0,
        path_bytes: 0,
    };
    let (payload, _) = collector.context.identify(bytes)?;
    let needs_fields = paths.iter().any(|path| !path.is_empty());
    let start = match (&payload, payload.schema()) {
        // What a Struct, a wrapper or an Any looks like depends on the paths that go into it, and one
        // condition's must not change what another sees.
        (
            _,
            Some(Schema {
                types: Types::Protobuf(_),
                ..
            }),
        ) if *is_shared => return Ok(None),
        (_, Some(schema)) if needs_fields && schema.is_scalar() => return Ok(None),
        (_, Some(schema)) => {
            let binding = collector.selector.bind(schema);
            collector.selector.start(&binding)
        }
        (Payload::Unavailable(id), _) if waits => return Err(Need::Schema(*id)),
        (Payload::Json(Opening::String) | Payload::Opaque, _) if !needs_fields => {
            collector.selector.start(plan.schemaless())
        }
        (Payload::Json(Opening::Object | Opening::Array), _) => {
            collector.selector.start(plan.schemaless())
        }
        _ => return Ok(None),
    };
    let walked =
        start.and_then(|start| payload.walk(&mut collector, start, bytes, &mut Edits::default()));
    if walked.err().map(WalkError::cause).transpose()?.is_some() || collector.is_doubtful {
        return Ok(None);
    }
    if !collector.container_masks.is_empty() && has_empty_container(&collector.tree) {
        (collector.context.work.protections).append(&mut collector.container_masks);
        return Ok(None);
    }
    let tree = match collector.tree {
        Json::Null => Map::new().into(),
        tree => tree,
    };
    if let Payload::Connect(schema, wrapper) = payload
        && let Types::Connect(types) = &schema.types
    {
        // The row was not collected, so it cannot stand in for a column that it lacks.
        let lacks_column = paths.iter().any(|path| *path == [PAYLOAD])
            && tree.get(PAYLOAD).is_none()
            && wrapper.namesake(types, bytes) == Namesake::Present;
        return Ok(with_wrapper(tree, paths, &bytes[wrapper.schema]).filter(|_| !lacks_column));
    }
    Ok(Some(tree))
}

fn has_empty_container(tree: &Json) -> bool {
    match tree {
        Json::Object(members) => members.is_empty() || members.values().any(has_empty_container),
        Json::Array(items) => items.is_empty() || items.iter().any(has_empty_container),
        _ => false,
    }
}

/// Adds the members of Connect's wrapper to the tree of its payload, if the paths spell them.
fn with_wrapper(payload: Json, paths: &[Vec<String>], schema: &[u8]) -> Option<Json> {
    let spells = |member: &str| {
        paths
            .iter()
            .any(|path| path.first().is_some_and(|it| it == member))
    };
    if !spells(PAYLOAD) && !spells(SCHEMA) {
        return Some(payload);
    }
    let mut members = payload.as_object().cloned().unwrap_or_default();
    if spells(SCHEMA) && !members.contains_key(SCHEMA) {
        members.insert(SCHEMA.into(), serde_json::from_slice(schema).ok()?);
    }
    match (members.get_mut(PAYLOAD), payload) {
        _ if !spells(PAYLOAD) => {}
        (None, payload) => drop(members.insert(PAYLOAD.into(), payload)),
        // It has a field of that name too, as an outbox does, so a longer path may mean either.
        (Some(Json::Object(inner)), Json::Object(outer)) => {
            let is_spelled = |name: &str| {
                let mut starts = paths.iter().filter_map(|path| path.first_chunk());
                starts.any(|[first, second]| first == PAYLOAD && second == name)
            };
            for (name, value) in outer.into_iter().filter(|(name, _)| is_spelled(name)) {
                if *inner.entry(name).or_insert_with(|| value.clone()) != value {
                    return None;
                }
            }
        }
        _ => {}
    }
    Some(members.into())
}

struct Collector<'a, 'plan> {
    context: Context<'a>,
    selector: Selector<'plan>,
    masks: &'plan [Arc<CompiledRule>],
    takes_envelopes: bool,
    /// Those that would have left a container of the tree empty.
    container_masks: BTreeSet<Protection>,
    tree: Json,
    /// A consumer might see other values than these, so no conclusion may be drawn from them.
    is_doubtful: bool,
    values: usize,
    other_nodes: usize,
    path_bytes: usize,
}

impl Collector<'_, '_> {
    fn put<S: Copy>(&mut self, place: &Place<S>, new: Json, may_repeat: bool) {
        self.is_doubtful |= self.values > MAX_VALUES
            || self.other_nodes > MAX_OTHER_NODES
            || self.path_bytes > MAX_PATH_BYTES;
        if self.is_doubtful {
            return;
        }
        self.path_bytes += place.ancestry().map(|it| it.name.len()).sum::<usize>();
        match node(place, &mut self.tree) {
            Some((node, true)) => *node = new,
            Some((node, _)) if may_repeat && node.is_object() == new.is_object() => {}
            // The field came twice, and consumers differ on which counts.
            _ => self.is_doubtful = true,
        }
    }
}

/// The node for a place in a tree of the record, and whether it had to be made. None if the tree
/// already has something of another shape there.
fn node<'t, S>(place: &Place<S>, root: &'t mut Json) -> Option<(&'t mut Json, bool)> {
    let Some(parent) = place.parent else {
        let is_new = root.is_null();
        return Some((root, is_new));
    };
    let (parent, is_parent_new) = node(parent, root)?;
    match place.step {
        Step::Field(name) | Step::MapKey(name) | Step::FreeKey(name) => {
            if is_parent_new {
                *parent = Map::new().into();
            }
            let members = parent.as_object_mut()?;
            let name = String::from_utf8_lossy(name);
            let is_new = !members.contains_key(&*name);
            Some((members.entry(name).or_insert(Json::Null), is_new))
        }
        Step::Index(index) if index < MAX_VALUES => {
            if is_parent_new {
                *parent = Json::Array(Vec::new());
            }
            let items = parent.as_array_mut()?;
            let is_new = index >= items.len();
            items.resize(items.len().max(index + 1), Json::Null);
            Some((&mut items[index], is_new))
        }
        Step::Index(_) => None,
        _ => Some((parent, is_parent_new)),
    }
}

impl<'plan> Visitor for Collector<'_, 'plan> {
    type State = &'plan State;

    const COLLECTS: bool = true;

    fn tracker(&self) -> &impl Tracker<State = Self::State> {
        &self.selector
    }

    fn scratch(&mut self) -> &mut Scratch {
        &mut self.context.work.scratch
    }

    fn enters(&self, state: Self::State) -> bool {
        !state.is_dead()
    }

    fn wants_text(&self, state: Self::State) -> bool {
        !state.is_dead()
    }

    fn wants_scalar(&self, state: Self::State) -> bool {
        !state.is_dead()
    }

    fn leaf(&mut self, place: &Place<Self::State>, value: &Value, _: Target) -> WalkResult {
        // On the way to what a path names, it could be an object that was encrypted whole.
        let mut protection = Envelope::parse(value.stored).map(|_| Protection::Envelope);
        if !place.state.selected.is_empty() {
            protection = protection
                .or_else(|| {
                    self.context
                        .carried(place, value)
                        .map(|_| Protection::Envelope)
                })
                .or_else(|| Protection::of_value(place, value, self.masks));
            self.values += 1;
            self.put(place, as_json(value), false);
        }
        self.is_doubtful |= protection.is_some() && !self.takes_envelopes;
        self.context.work.protections.extend(protection);
        Ok(())
    }

    fn wants_key(&self, entry: Self::State, key: &[u8]) -> bool {
        !self.takes_envelopes && !entry.selected.is_empty() && Envelope::parse(key).is_some()
    }

    fn key(&mut self, _: &Place<Self::State>, _: &Value, _: Target, _: &mut Vec<u8>) -> WalkResult {
        self.is_doubtful = true;
        Ok(())
    }

    fn null(&mut self, place: &Place<Self::State>) {
        if !place.state.is_dead() {
            self.other_nodes += 1;
            self.put(place, Json::Null, false);
        }
    }

    fn begin(&mut self, place: &Place<Self::State>, nesting: Nesting, may_repeat: bool) {
        if !place.state.is_dead() {
            self.other_nodes += 1;
            let empty = match nesting {
                Nesting::Named => Map::new().into(),
                Nesting::Indexed => Json::Array(Vec::new()),
            };
            self.put(place, empty, may_repeat);
            (self.container_masks).extend(Protection::of_empty_container(place, self.masks));
        }
    }

    fn unread(&mut self, place: &Place<Self::State>, _: UnreadCause) {
        self.is_doubtful |= !place.state.is_dead();
    }
}

/// A decimal is a number if one can hold it. Bytes that are not text, such as a UUID's, are in hex.
fn as_json(value: &Value) -> Json {
    let Ok(text) = str::from_utf8(value.text) else {
        return value
            .text
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect::<String>()
            .into();
    };
    let typed = match text.split_once('.') {
        _ if value.content == Content::Json => serde_json::from_str(text).ok(),
        _ if value.too_narrow != Some(DECIMAL) => None,
        Some((_, fraction)) if fraction.bytes().any(|digit| digit != b'0') => {
            serde_json::from_str(text.trim_end_matches('0'))
                .ok()
                .filter(|it: &Json| *it.to_string() == *text.trim_end_matches('0'))
        }
        split => serde_json::from_str(split.map_or(text, |it| it.0))
            .ok()
            .filter(|it: &Json| !it.is_f64()),
    };
    typed.unwrap_or_else(|| text.into())
}
