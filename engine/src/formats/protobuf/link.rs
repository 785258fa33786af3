//! Builds the table of messages from a schema's files.

use foldhash::HashMap;

use super::descriptor::{self, File, IMPLICIT, REPEATED};
use super::files::Files;
use super::names::{Definition, Names, check_name, join};
use super::scalar::Scalar;
use super::schema::{Field, FieldType, Message, Shape, Siblings, Types};
use crate::formats::path_tags::PathTags;
use crate::schema::SchemaSource;
use crate::schema::{Label, LabelId, Labels};

pub(crate) fn compile(source: &SchemaSource, labels: &mut Labels) -> Result<Types, String> {
    let files = Files::parse(source)?;
    let mut linker = Linker {
        source,
        files: &files,
        names: &Names::of(&files)?,
        path_tags: PathTags::new(&source.tags)?,
        labels,
        indexes: HashMap::default(),
        found: Vec::new(),
        messages: Vec::new(),
    };
    let file = files.indexed();
    let top = linker.siblings(&file.package, &file.messages);
    linker.link_found()?;
    let reachable = linker.messages.len();
    let has_any = linker.messages.iter().any(|it| it.shape == Shape::Any);
    if has_any {
        linker.link_all()?;
        mark_mixed(&mut linker.messages);
        linker.labels.is_open = true;
    }
    let messages = linker.messages;
    Ok(Types {
        reachable,
        by_type_name: if has_any {
            linker.indexes
        } else {
            HashMap::default()
        },
        by_glue_index: sorted_by_name(&top, &messages),
        messages,
        top,
    })
}

/// A file's messages at every depth.
fn sorted_by_name(top: &Siblings, messages: &[Message]) -> Vec<usize> {
    let (mut all, mut at): (Vec<usize>, _) = (top.all().collect(), 0);
    while let Some(&index) = all.get(at) {
        all.extend(messages[index].nested.all());
        at += 1;
    }
    all.sort_unstable_by_key(|&index| &messages[index].name);
    all
}

/// Marks the messages that hold, at any depth, a value with no room for an envelope.
fn mark_mixed(messages: &mut [Message]) {
    let (mut holders, mut mixed) = (vec![Vec::new(); messages.len()], Vec::new());
    for (index, message) in messages.iter().enumerate() {
        let keys = usize::from(message.shape == Shape::MapEntry);
        for field in message.fields.iter().skip(keys) {
            match &field.holds {
                FieldType::Message(inner) => holders[*inner].push(index),
                FieldType::Scalar(scalar) => mixed.extend((!scalar.is_text()).then_some(index)),
            }
        }
    }
    while let Some(index) = mixed.pop() {
        messages[index].is_mixed = true;
        mixed.append(&mut holders[index]);
    }
}

struct Linker<'a> {
    source: &'a SchemaSource,
    files: &'a Files<'a>,
    names: &'a Names<'a>,
    path_tags: PathTags<'a>,
    labels: &'a mut Labels,
    indexes: HashMap<String, usize>,
    /// The names that have an index, whether or not they are in `messages` yet.
    found: Vec<String>,
    messages: Vec<Message>,
}

impl Linker<'_> {
    fn index(&mut self, name: &str) -> usize {
        *self.indexes.entry(name.into()).or_insert_with(|| {
            self.found.push(name.into());
            self.found.len() - 1
        })
    }

    fn link_found(&mut self) -> Result<(), String> {
        while let Some(name) = self.found.get(self.messages.len()).cloned() {
            let Some(&Definition::Message(file, message)) = self.names.definitions.get(&name)
            else {
                return Err(format!("{name} is both a message and an enum"));
            };
            let message = self.message(name, file, message)?;
            self.messages.push(message);
        }
        Ok(())
    }

    /// An `Any` may hold a message that no field names.
    fn link_all(&mut self) -> Result<(), String> {
        for (name, definition) in &self.names.definitions {
            if matches!(definition, Definition::Message(..)) {
                self.index(name);
            }
        }
        self.link_found()
    }

    fn siblings(&mut self, scope: &str, messages: &[descriptor::Message]) -> Siblings {
        let mut siblings = Siblings::default();
        for message in messages {
            let index = self.index(&join(scope, &message.name));
            match message.is_implied {
                true => siblings.implied.push(index),
                false => siblings.written.push(index),
            }
        }
        siblings
    }

    fn message(
        &mut self,
        name: String,
        file: &File,
        message: &descriptor::Message,
    ) -> Result<Message, String> {
        let is_map_entry = message.options.is_map_entry;
        let mut fields = Vec::new();
        for field in &message.fields {
            let mut field = self.field(file, &name, field)?;
            field.omits_zero |= is_map_entry;
            fields.push(field);
        }
        fields.sort_by_key(|field| field.number);
        if let Some([_, second]) = fields.windows(2).find(|it| it[0].number == it[1].number) {
            return Err(format!("{name} has two fields numbered {}", second.number));
        }
        for extension in self.names.extensions.get(&name).into_iter().flatten() {
            fields.push(self.field(extension.file, &extension.scope, extension.field)?);
        }
        fields.sort_by_key(|field| field.number);
        fields.dedup_by_key(|field| field.number);
        let mut repeated_fields = 0;
        for place in fields.iter_mut().filter_map(|it| it.repeated.as_mut()) {
            *place = repeated_fields;
            repeated_fields += 1;
        }
        // Confluent matches wildcards against fields alone, so `shop.*` must not tag all of `shop.Order`.
        let outright = self.source.tags.get(&name).into_iter().flatten();
        let mut marks = vec![self.labels.add(Label::Record(name.clone()))];
        marks.extend(self.tags(message.options.meta.tags.iter().chain(outright)));
        Ok(Message {
            shape: if is_map_entry {
                Shape::MapEntry
            } else {
                Shape::of(&name, &fields)
            },
            is_mixed: false,
            marks,
            labels: fields.iter().map(|field| field.label).collect(),
            fields,
            nested: self.siblings(&name, &message.messages),
            repeated_fields,
            name,
        })
    }

    fn field(
        &mut self,
        file: &File,
        scope: &str,
        field: &descriptor::Field,
    ) -> Result<Field, String> {
        let full_name = join(scope, &field.name);
        let holds = match self.holds(scope, field)? {
            FieldType::Scalar(scalar) => FieldType::Scalar(scalar.in_field(&full_name)),
            holds => holds,
        };
        let mut tags = self.tags(field.options.meta.tags.iter());
        tags.extend(self.path_tags.labels(&full_name, self.labels));
        let is_repeated = field.label == REPEATED;
        let presence = field.options.features.presence;
        let is_implicit = match presence.or(file.options.features.presence) {
            Some(presence) => presence == IMPLICIT,
            None => file.syntax == "proto3" && !field.is_optional,
        };
        let is_plain = !is_repeated && field.oneof.is_none() && field.extendee.is_empty();
        Ok(Field {
            number: field.number.into(),
            name: field.name.clone(),
            label: self.labels.add(Label::Field(field.name.clone())),
            tags,
            holds,
            repeated: is_repeated.then_some(0),
            omits_zero: is_implicit && is_plain,
        })
    }

    fn holds(&mut self, scope: &str, field: &descriptor::Field) -> Result<FieldType, String> {
        if let Some(scalar) = Scalar::numbered(field.type_number) {
            return Ok(FieldType::Scalar(scalar));
        }
        check_name(&field.type_name)?;
        match self.names.resolve(scope, &field.type_name) {
            Some((name, Definition::Message(..))) => Ok(FieldType::Message(self.index(name))),
            Some((_, Definition::Enum(inner))) => {
                Ok(FieldType::Scalar(Scalar::Enum(inner.clone())))
            }
            None => {
                let mut imports = self.files.registered().flat_map(|file| &file.imports);
                let missing = imports.find(|name| self.files.named(name).is_none());
                Err(format!(
                    "the type {} is not defined: register {} as a reference",
                    field.type_name,
                    missing.map_or("its file", String::as_str)
                ))
            }
        }
    }

    fn tags<'t>(&mut self, names: impl Iterator<Item = &'t String>) -> Vec<LabelId> {
        let labels = names.map(|name| self.labels.add(Label::Tag(name.clone())));
        labels.collect()
    }
}
