//! The engine through its public interface, judged by other people's decoders.
#![cfg(test)]

mod actions;
#[cfg(feature = "arrow")]
mod arrow;
mod avro;
mod avro_schemas;
mod binary;
mod combinations;
mod conditions;
mod connect;
mod dates;
mod envelope;
mod fast_paths;
mod framings;
mod json;
mod json_schemas;
mod layers;
mod masks;
mod names;
mod nesting;
mod processors;
mod protobuf;
mod protobuf_schemas;
mod protobuf_well_known;
mod pseudonyms;
mod quarantine;
mod regexes;
mod streams;
mod subjects;
mod unframed;
mod unread;
mod valid_masks;
mod world;
mod wrappers;
