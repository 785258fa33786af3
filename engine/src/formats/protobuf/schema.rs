//! A Protobuf schema as a flat table of the messages that its own messages can reach.

use foldhash::HashMap;
use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, MessageDescriptor};

use super::files;
use super::scalar::Scalar;
use crate::schema::SchemaSource;
use crate::schema::{Label, LabelId, Labels};

pub(crate) struct Types {
    pub(super) messages: Vec<Message>,
    /// The messages at the top of the schema's own file, in order.
    pub(super) top: Vec<usize>,
    /// The registry gave a descriptor rather than text.
    pub(super) is_descriptor: bool,
}

pub(super) struct Message {
    pub name: String,
    /// Its name and its tags.
    pub marks: Vec<LabelId>,
    /// By number.
    pub fields: Vec<Field>,
    pub nested: Vec<usize>,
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

pub(crate) fn compile(source: &SchemaSource, labels: &mut Labels) -> Result<Types, String> {
    let file = files::compile(source)?;
    let mut table = Table {
        indexes: HashMap::default(),
        found: Vec::new(),
        labels,
    };
    let top = file
        .messages()
        .map(|message| table.index(message))
        .collect();
    let mut messages = Vec::new();
    while let Some(message) = table.found.get(messages.len()).cloned() {
        messages.push(table.message(&message));
    }
    Ok(Types {
        messages,
        top,
        is_descriptor: files::as_descriptor(&source.text).is_some(),
    })
}

struct Table<'a> {
    indexes: HashMap<String, usize>,
    found: Vec<MessageDescriptor>,
    labels: &'a mut Labels,
}

impl Table<'_> {
    fn index(&mut self, message: MessageDescriptor) -> usize {
        *self
            .indexes
            .entry(message.full_name().into())
            .or_insert_with(|| {
                self.found.push(message);
                self.found.len() - 1
            })
    }

    fn message(&mut self, message: &MessageDescriptor) -> Message {
        let name = message.full_name();
        let mut fields: Vec<Field> = message.fields().map(|field| self.field(&field)).collect();
        for extension in message.extensions() {
            let holds = self.holds(extension.kind(), extension.is_group());
            let (number, options) = (extension.number(), extension.options());
            fields.push(self.named(
                number,
                extension.name(),
                &options,
                holds,
                extension.is_list(),
            ));
        }
        fields.sort_by_key(|field| field.number);
        let mut repeated_fields = 0;
        for place in fields
            .iter_mut()
            .filter_map(|field| field.repeated.as_mut())
        {
            *place = repeated_fields;
            repeated_fields += 1;
        }
        let mut marks = vec![self.labels.add(Label::Record(name.into()))];
        marks.extend(self.tags(&message.options()));
        Message {
            name: name.into(),
            marks,
            fields,
            nested: message
                .child_messages()
                .map(|child| self.index(child))
                .collect(),
            is_map_entry: message.is_map_entry(),
            is_wrapper: name.starts_with("google.protobuf.") && name.ends_with("Value"),
            repeated_fields,
        }
    }

    fn field(&mut self, field: &FieldDescriptor) -> Field {
        let holds = match field.full_name() {
            "confluent.type.Decimal.value" if field.kind() == Kind::Bytes => {
                Holds::Scalar(Scalar::Decimal)
            }
            _ => self.holds(field.kind(), field.is_group()),
        };
        let is_repeated = field.is_list() || field.is_map();
        let is_optional = field.supports_presence() && !field.parent_message().is_map_entry();
        Field {
            omits_zero: !is_repeated && !is_optional,
            ..self.named(
                field.number(),
                field.name(),
                &field.options(),
                holds,
                is_repeated,
            )
        }
    }

    fn named(
        &mut self,
        number: u32,
        name: &str,
        options: &DynamicMessage,
        holds: Holds,
        is_repeated: bool,
    ) -> Field {
        Field {
            number: number.into(),
            name: name.into(),
            label: self.labels.add(Label::Field(name.into())),
            tags: self.tags(options),
            holds,
            repeated: is_repeated.then_some(0),
            omits_zero: false,
        }
    }

    fn holds(&mut self, kind: Kind, is_group: bool) -> Holds {
        Holds::Scalar(match kind {
            Kind::Message(message) if is_group => return Holds::Group(self.index(message)),
            Kind::Message(message) => return Holds::Message(self.index(message)),
            Kind::Enum(inner) => Scalar::Enum {
                names: inner
                    .values()
                    .map(|value| (value.number(), value.name().into()))
                    .collect(),
                zero: inner.default_value().number().to_string(),
            },
            Kind::Double => Scalar::Double,
            Kind::Float => Scalar::Float,
            Kind::Int32 => Scalar::Int32,
            Kind::Int64 => Scalar::Int64,
            Kind::Uint32 => Scalar::Uint32,
            Kind::Uint64 => Scalar::Uint64,
            Kind::Sint32 => Scalar::Sint32,
            Kind::Sint64 => Scalar::Sint64,
            Kind::Fixed32 => Scalar::Fixed32,
            Kind::Fixed64 => Scalar::Fixed64,
            Kind::Sfixed32 => Scalar::Sfixed32,
            Kind::Sfixed64 => Scalar::Sfixed64,
            Kind::Bool => Scalar::Bool,
            Kind::String => Scalar::String,
            Kind::Bytes => Scalar::Bytes,
        })
    }

    /// The tags of `(confluent.field_meta)` or `(confluent.message_meta)`.
    fn tags(&mut self, options: &DynamicMessage) -> Vec<LabelId> {
        let meta = options
            .extensions()
            .find(|(extension, _)| extension.number() == 1088);
        let tags = meta.and_then(|(_, meta)| meta.as_message()?.get_field_by_name("tags"));
        let names = tags.iter().filter_map(|tags| tags.as_list()).flatten();
        names
            .filter_map(|tag| Some(self.labels.add(Label::Tag(tag.as_str()?.into()))))
            .collect()
    }
}
