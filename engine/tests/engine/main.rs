//! The engine through its public interface, judged by other people's decoders.

mod actions;
mod avro;
mod envelope;
mod json;
mod masks;
mod protobuf;
mod world;
