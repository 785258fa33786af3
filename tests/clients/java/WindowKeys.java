import java.time.Duration;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.KTable;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.SessionWindows;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.kstream.Windowed;
import org.apache.kafka.streams.kstream.WindowedSerdes;

/**
 * Counts the keys of "visits" into "time" and "session", with windowed keys. It reads both back,
 * and sends each key to "bounds" with the window that the windowed serde found.
 */
final class WindowKeys extends Application {
  private static final Duration SIZE = Duration.ofSeconds(10);

  @Override
  void define(StreamsBuilder topology, String prefix) {
    var visits =
        topology.stream(prefix + "visits", Consumed.with(Serdes.Bytes(), Serdes.String()))
            .groupByKey();
    writeAndRead(
        topology,
        prefix,
        "time",
        visits.windowedBy(TimeWindows.ofSizeAndGrace(SIZE, SIZE)).count(),
        WindowedSerdes.timeWindowedSerdeFrom(Bytes.class, SIZE.toMillis()));
    writeAndRead(
        topology,
        prefix,
        "session",
        visits.windowedBy(SessionWindows.ofInactivityGapAndGrace(SIZE, SIZE)).count(),
        WindowedSerdes.sessionWindowedSerdeFrom(Bytes.class));
  }

  private static void writeAndRead(
      StreamsBuilder topology,
      String prefix,
      String kind,
      KTable<Windowed<Bytes>, Long> counts,
      Serde<Windowed<Bytes>> keys) {
    counts.toStream().to(prefix + kind, Produced.with(keys, Serdes.Long()));
    topology.stream(prefix + kind, Consumed.with(keys, Serdes.Long()))
        .map(
            (key, count) ->
                KeyValue.pair(
                    key.key(),
                    "%s %d %d %s".formatted(kind, key.window().start(), key.window().end(), count)))
        .to(prefix + "bounds", Produced.with(Serdes.Bytes(), Serdes.String()));
  }
}
