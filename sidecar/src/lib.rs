//! The Kafka-protocol proxy.
