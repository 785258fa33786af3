import java.time.Duration;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.JoinWindows;
import org.apache.kafka.streams.kstream.Materialized;

/** Sends each key's purchases so far to "history", and those that meet a refund to "refunded". */
final class Accumulate extends Application {
  @Override
  void define(StreamsBuilder topology, String prefix) {
    var purchases = topology.<String, String>stream(prefix + "purchases").mapValues(Cards::read);
    purchases
        .groupByKey()
        .reduce((sofar, card) -> sofar + "+" + card, Materialized.as("history"))
        .toStream()
        .mapValues(cards -> Cards.object(cards).toString())
        .to(prefix + "history");
    purchases
        .leftJoin(
            topology.<String, String>stream(prefix + "refunds"),
            (card, refund) -> Cards.object(card).toString(),
            JoinWindows.ofTimeDifferenceWithNoGrace(Duration.ofHours(1)))
        .to(prefix + "refunded");
  }
}
