package com.mycompany.kafka;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.LongDeserializer;

/** Prints every customer on the second topic. */
public final class CustomerConsumer {
  private CustomerConsumer() {}

  public static void main(String[] args) {
    Map<String, Object> config =
        Map.of(
            "bootstrap.servers", Settings.BROKERS,
            "client.id", "consumer",
            "group.id", "consumer",
            "auto.offset.reset", "earliest",
            "session.timeout.ms", "10000");
    try (var consumer =
        new KafkaConsumer<>(config, new LongDeserializer(), new AvroSerde().deserializer())) {
      consumer.subscribe(List.of(Settings.COPIES));
      while (true) {
        consumer.poll(Duration.ofSeconds(1)).forEach(record -> System.out.println(record.value()));
      }
    }
  }
}
