import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.state.Stores;

/** Kafka Streams: looks up each value of TOPIC among the keys of TOPIC-table, into TOPIC-out. */
final class Join implements Scenario {
  @Override
  public void run(Request request) throws Exception {
    var unjoined = new CountDownLatch(request.count());
    var topology = new StreamsBuilder();
    var text = Consumed.with(Serdes.String(), Serdes.String());
    var table =
        topology.globalTable(
            request.topic() + "-table",
            text,
            Materialized.<String, String>as(Stores.inMemoryKeyValueStore("table")));
    topology.stream(request.topic(), text)
        .join(table, (key, value) -> value, (value, found) -> found)
        .peek((key, value) -> unjoined.countDown())
        .to(request.topic() + "-out", Produced.with(Serdes.String(), Serdes.String()));

    try (var streams = new KafkaStreams(topology.build(), new StreamsConfig(request.config()))) {
      streams.start();
      if (!unjoined.await(Request.PATIENCE.toSeconds(), TimeUnit.SECONDS)) {
        throw new TimeoutException(unjoined.getCount() + " records left; " + streams.state());
      }
    }
  }
}
