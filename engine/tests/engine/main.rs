//! The engine through its public interface, judged by other people's decoders.
#![cfg(test)]

mod actions;
mod avro;
mod conditions;
mod connect;
mod envelope;
mod json;
mod layers;
mod masks;
mod names;
mod processors;
mod protobuf;
mod quarantine;
mod streams;
mod unread;
mod world;
