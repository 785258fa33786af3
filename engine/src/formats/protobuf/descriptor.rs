//! The parts of a `FileDescriptorProto` that decide how a record is read. Text parses to the same.

use prost_reflect::prost::Message as Decode;

pub(super) const REPEATED: i32 = 3;
/// A value of `features.field_presence`.
pub(super) const IMPLICIT: i32 = 2;

#[derive(Decode, PartialEq)]
#[prost(prost_path = "prost_reflect::prost")]
pub(super) struct File {
    #[prost(string, tag = "2")]
    pub package: String,
    #[prost(string, repeated, tag = "3")]
    pub imports: Vec<String>,
    #[prost(message, repeated, tag = "4")]
    pub messages: Vec<Message>,
    #[prost(message, repeated, tag = "5")]
    pub enums: Vec<Enum>,
    #[prost(message, repeated, tag = "7")]
    pub extensions: Vec<Field>,
    #[prost(message, required, tag = "8")]
    pub options: FileOptions,
    /// Indexes into `imports`.
    #[prost(uint32, repeated, tag = "10")]
    pub public_imports: Vec<u32>,
    #[prost(string, tag = "12")]
    pub syntax: String,
}

#[derive(Decode, PartialEq)]
#[prost(prost_path = "prost_reflect::prost")]
pub(super) struct Message {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, repeated, tag = "2")]
    pub fields: Vec<Field>,
    #[prost(message, repeated, tag = "3")]
    pub messages: Vec<Message>,
    #[prost(message, repeated, tag = "4")]
    pub enums: Vec<Enum>,
    #[prost(message, repeated, tag = "6")]
    pub extensions: Vec<Field>,
    #[prost(message, required, tag = "7")]
    pub options: MessageOptions,
    /// Text has it only as a `map` or `group` field. No real descriptor uses this number.
    #[prost(bool, tag = "19000")]
    pub is_implied: bool,
}

#[derive(Decode, PartialEq)]
#[prost(prost_path = "prost_reflect::prost")]
pub(super) struct Field {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub extendee: String,
    #[prost(uint32, tag = "3")]
    pub number: u32,
    #[prost(int32, tag = "4")]
    pub label: i32,
    /// Where it names no scalar, `type_name` counts.
    #[prost(uint32, tag = "5")]
    pub type_number: u32,
    #[prost(string, tag = "6")]
    pub type_name: String,
    #[prost(message, required, tag = "8")]
    pub options: FieldOptions,
    #[prost(int32, optional, tag = "9")]
    pub oneof: Option<i32>,
    /// It says `optional`, which matters only in proto3.
    #[prost(bool, tag = "17")]
    pub is_optional: bool,
}

#[derive(Decode, PartialEq)]
#[prost(prost_path = "prost_reflect::prost")]
pub(super) struct Enum {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, repeated, tag = "2")]
    pub values: Vec<EnumValue>,
}

#[derive(Decode, PartialEq)]
#[prost(prost_path = "prost_reflect::prost")]
pub(super) struct EnumValue {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(int32, tag = "2")]
    pub number: i32,
}

#[derive(Decode, PartialEq)]
#[prost(prost_path = "prost_reflect::prost")]
pub(super) struct FileOptions {
    #[prost(message, required, tag = "50")]
    pub features: Features,
}

#[derive(Decode, PartialEq)]
#[prost(prost_path = "prost_reflect::prost")]
pub(super) struct MessageOptions {
    #[prost(bool, tag = "7")]
    pub is_map_entry: bool,
    #[prost(message, required, tag = "1088")]
    pub meta: Meta,
}

#[derive(Decode, PartialEq)]
#[prost(prost_path = "prost_reflect::prost")]
pub(super) struct FieldOptions {
    #[prost(message, required, tag = "21")]
    pub features: Features,
    #[prost(message, required, tag = "1088")]
    pub meta: Meta,
}

/// An edition's other features choose between encodings, and the walker reads all of those.
#[derive(Decode, PartialEq)]
#[prost(prost_path = "prost_reflect::prost")]
pub(super) struct Features {
    #[prost(int32, optional, tag = "1")]
    pub presence: Option<i32>,
}

/// Confluent's `field_meta` and `message_meta`.
#[derive(Decode, PartialEq)]
#[prost(prost_path = "prost_reflect::prost")]
pub(super) struct Meta {
    #[prost(string, repeated, tag = "3")]
    pub tags: Vec<String>,
}
