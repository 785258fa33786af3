import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.state.Stores;

/**
 * Kafka Streams with exactly-once: joins each key's values into one string, sent to TOPIC-out. The
 * store is in memory, so each run restores it from the changelog. Stops after {@code count} records.
 */
final class Accumulate implements Scenario {
  @Override
  public void run(Request request) throws Exception {
    var unprocessed = new CountDownLatch(request.count());
    var topology = new StreamsBuilder();
    topology.stream(request.topic(), Consumed.with(Serdes.String(), Serdes.String()))
        .groupByKey()
        .reduce(
            (sofar, value) -> sofar + " " + value,
            Materialized.<String, String>as(Stores.inMemoryKeyValueStore("history")).withCachingDisabled())
        .toStream()
        .peek((key, value) -> unprocessed.countDown())
        .to(request.topic() + "-out");

    var config = request.config();
    config.put("processing.guarantee", "exactly_once_v2");
    // Static membership lets the next run take over without waiting for a session to expire.
    config.put("group.instance.id", "only");
    try (var streams = new KafkaStreams(topology.build(), new StreamsConfig(config))) {
      streams.start();
      if (!unprocessed.await(Request.PATIENCE.toSeconds(), TimeUnit.SECONDS)) {
        throw new TimeoutException(unprocessed.getCount() + " records left; " + streams.state());
      }
    }
  }
}
