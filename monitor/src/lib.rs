//! The consumer that inspects what reached Kafka.
