package com.mycompany.kafka;

/** Hard-coded on purpose: these applications cannot be pointed at a proxy. */
final class Settings {
  static final String BROKERS = "kafka.kafka.svc:9092";
  static final String REGISTRY = "http://registry.kafka.svc:8081";
  static final String CUSTOMERS = "demo.customer";
  static final String COPIES = "demo.transform.customer";

  private Settings() {}
}
