package com.mycompany.kafka;

import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Produced;

/** A Kafka Streams application that prints each customer and copies it to a second topic. */
public final class CustomerCopier {
  private CustomerCopier() {}

  public static void main(String[] args) {
    var topology = new StreamsBuilder();
    topology.stream(Settings.CUSTOMERS, Consumed.with(Serdes.Long(), new AvroSerde()))
        .peek((id, customer) -> System.out.println(customer))
        .to(Settings.COPIES, Produced.with(Serdes.Long(), new AvroSerde()));

    var config = new Properties();
    config.put("bootstrap.servers", Settings.BROKERS);
    config.put("application.id", "streams");
    // A replacement pod takes over this soon after the old one has gone.
    config.put("session.timeout.ms", "10000");
    var streams = new KafkaStreams(topology.build(), config);
    Runtime.getRuntime().addShutdownHook(new Thread(streams::close));
    streams.start();
  }
}
