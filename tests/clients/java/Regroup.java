import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.state.Stores;

/**
 * KTable.groupBy over "customers", whose values stay as they were serialized. Each new value, or
 * after a deletion the old one, goes through a repartition topic and on to "changes".
 */
final class Regroup extends Application {
  @Override
  void define(StreamsBuilder topology, String prefix) {
    topology
        .table(
            prefix + "customers",
            Consumed.with(Serdes.String(), Serdes.Bytes()),
            Materialized.<String, Bytes>as(Stores.inMemoryKeyValueStore("customers"))
                .withCachingDisabled()
                .withLoggingDisabled())
        .groupBy(KeyValue::pair, Grouped.with("regrouped", Serdes.String(), Serdes.Bytes()))
        .reduce(
            (sofar, added) -> added,
            (sofar, removed) -> removed,
            Materialized.<String, Bytes>as(Stores.inMemoryKeyValueStore("last"))
                .withCachingDisabled())
        .toStream()
        .to(prefix + "changes");
  }
}
