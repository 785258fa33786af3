//! The engine through its public interface, judged by other people's decoders.
#![cfg(test)]

mod actions;
mod avro;
mod conditions;
mod envelope;
mod json;
mod masks;
mod processors;
mod protobuf;
mod world;
