//! A file's schema as it is stored, as the engine sees it, and as it is written.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use memchr::memmem;
use topicveil_engine::{AvroField, Schema, restore_avro, widen_avro, widened_avro_fields};
use topicveil_rules::Direction;
use topicveil_runtime::TopicPolicy;

use super::container::{Block, Header, push_bytes, push_long};
use super::split;
use crate::Task;
use crate::batches::evidence::Evidence;
use crate::chunk::{Entry, Kept, Records};
use crate::error::Problem;

pub(super) struct Schemas {
    pub stored: Schema,
    /// With strings for what rules may encrypt.
    widened: Option<Schema>,
    /// That, or else the stored one, and then the partitions.
    shown: Arc<Schema>,
    /// With the types that envelopes name.
    restored: Option<Schema>,
    /// Of the one that is written.
    pub text: String,
    pub partitions: Vec<String>,
    /// Their values, which follow each datum that the engine sees.
    suffix: Vec<u8>,
    reveals: bool,
}

fn compile(text: &str) -> Schema {
    Schema::of_avro_file(text, &[], &BTreeSet::new())
}

impl Schemas {
    pub fn new<'a>(
        header: &Header,
        partitions: &[(String, Option<String>)],
        task: Option<&Task>,
        first_blocks: impl Iterator<Item = &'a Block>,
    ) -> Result<Self, Problem> {
        let (stored, mut suffix, mut names) = (compile(&header.schema), Vec::new(), Vec::new());
        let own = stored.avro_columns();
        for (name, value) in partitions {
            if own.as_ref().is_some_and(|it| !it.contains(&name.as_str())) {
                names.push(name.as_str());
                push_long(value.is_some().into(), &mut suffix);
                value
                    .iter()
                    .for_each(|it| push_bytes(it.as_bytes(), &mut suffix));
            }
        }
        let (mut wide, mut narrow, mut restored) = (None, None, BTreeMap::new());
        match task {
            Some(Task::Protect(topic)) => {
                let effects = topic.rules().effects_on_fields(Direction::Produce, &stored);
                let fields: BTreeSet<_> = effects
                    .into_iter()
                    .filter(|it| it.1.encrypts)
                    .map(|it| it.0)
                    .collect();
                if !fields.is_empty() {
                    wide = widen_avro(&header.schema, &fields).map_err(Problem::new)?;
                }
            }
            Some(Task::Reveal(topic, _)) => {
                restored = fields_to_restore(header, &stored, topic, first_blocks)?;
                if !restored.is_empty() {
                    narrow = restore_avro(&header.schema, &restored).map_err(Problem::new)?;
                }
            }
            _ => {}
        }
        let shown = wide.as_ref().unwrap_or(&header.schema);
        Ok(Self {
            shown: Arc::new(Schema::of_avro_file(
                shown,
                &names,
                &restored.into_keys().collect(),
            )),
            widened: wide.as_deref().map(compile),
            restored: narrow.as_deref().map(compile),
            text: narrow.as_ref().unwrap_or(shown).clone(),
            partitions: names.into_iter().map(Into::into).collect(),
            reveals: matches!(task, Some(Task::Reveal(..))),
            stored,
            suffix,
        })
    }

    /// From stored datums.
    pub fn records(&self, stored: Vec<u8>, mut entries: Vec<Entry>) -> Result<Records, Problem> {
        if self.widened.is_none() && self.suffix.is_empty() {
            return Ok(Records::with_schema(&self.shown, stored, entries));
        }
        let mut bytes = Vec::with_capacity(stored.len());
        for entry in &mut entries {
            let (start, datum) = (bytes.len(), &stored[entry.range.clone()]);
            match &self.widened {
                Some(widened) => (self.stored.transcode((datum, widened), false, &mut bytes))
                    .map_err(|cause| Problem::at(entry.number, cause))?,
                None => bytes.extend_from_slice(datum),
            }
            bytes.extend_from_slice(&self.suffix);
            entry.range = start..bytes.len();
        }
        Ok(Records::with_schema(&self.shown, bytes, entries))
    }

    /// A record's datum as it is written, and the values of its partitions.
    pub fn output<'a>(
        &self,
        record: &Kept<'a>,
        exports: bool,
    ) -> Result<(Cow<'a, [u8]>, &'a [u8]), Problem> {
        let (own, at_record) = (
            self.widened.as_ref().unwrap_or(&self.stored),
            |cause: &str| Problem::at(record.entry.number, cause),
        );
        let (datum, partitions) = record.bytes.split_at(match self.suffix.is_empty() {
            true => record.bytes.len(),
            false => own.measure(record.bytes).map_err(at_record)?,
        });
        let spells_cells = exports && self.reveals && memmem::find(datum, b"tv0:").is_some();
        let Some(to) = self.restored.as_ref().or(spells_cells.then_some(own)) else {
            return Ok((datum.into(), partitions));
        };
        let mut out = Vec::with_capacity(datum.len());
        own.transcode((datum, to), spells_cells, &mut out)
            .map_err(at_record)?;
        Ok((out.into(), partitions))
    }
}

/// Each with the type that its values name, if they do.
fn fields_to_restore<'a>(
    header: &Header,
    stored: &Schema,
    topic: &TopicPolicy,
    blocks: impl Iterator<Item = &'a Block>,
) -> Result<BTreeMap<AvroField, Option<String>>, Problem> {
    let noted = widened_avro_fields(&header.schema);
    let mut fields: BTreeMap<_, _> = noted
        .iter()
        .map(|it| (it.clone(), Evidence::default()))
        .collect();
    // A damaged block is reported when its turn comes.
    for (block, bytes) in blocks.filter_map(|it| Some((it, header.decompress(it.clone()).ok()?))) {
        if ["tv0:", "tv3:"]
            .iter()
            .any(|it| memmem::find(&bytes, it.as_bytes()).is_some())
        {
            for entry in split(stored, block.numbers.clone(), &bytes).unwrap_or_default() {
                stored.each_avro_string(&bytes[entry.range], &mut |field, text| {
                    let is_noted = noted.contains(&field);
                    let evidence = fields.entry(field).or_default();
                    // The note can restore a union of several types, of which one may be string.
                    match is_noted {
                        true => evidence.add_envelope(text),
                        false => evidence.add(text),
                    }
                });
            }
        }
    }
    let effects = topic.rules().effects_on_fields(Direction::Fetch, stored);
    let mut restored = BTreeMap::new();
    for (field, evidence) in fields {
        let effect = effects.get(&field).copied().unwrap_or_default();
        let names_type = evidence.type_name.as_ref().is_some_and(|it| it != "symbol");
        if (names_type || noted.contains(&field)) && evidence.allows_type(topic, None, effect)? {
            restored.insert(field, evidence.type_name);
        }
    }
    Ok(restored)
}
