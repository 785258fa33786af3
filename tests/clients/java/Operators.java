import static java.time.Duration.ofHours;
import static java.time.Duration.ofSeconds;

import java.util.Arrays;
import java.util.stream.Collectors;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.EmitStrategy;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.JoinWindows;
import org.apache.kafka.streams.kstream.Joined;
import org.apache.kafka.streams.kstream.KGroupedStream;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.KTable;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Repartitioned;
import org.apache.kafka.streams.kstream.SessionWindows;
import org.apache.kafka.streams.kstream.SlidingWindows;
import org.apache.kafka.streams.kstream.StreamJoined;
import org.apache.kafka.streams.kstream.Suppressed;
import org.apache.kafka.streams.kstream.Suppressed.BufferConfig;
import org.apache.kafka.streams.kstream.TableJoined;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.kstream.Windowed;
import org.apache.kafka.streams.state.Stores;

/**
 * Every stateful operator of the DSL, with named and generated stores. Inputs and results are JSON
 * with a field "card". In between, values are bare strings, in which no field rule finds anything.
 */
final class Operators extends Application {
  private StreamsBuilder topology;
  private String prefix;

  @Override
  void define(StreamsBuilder topology, String prefix) {
    this.topology = topology;
    this.prefix = prefix;
    var purchases = input("purchases");
    var refunds = input("refunds");
    aggregations(purchases.groupByKey(), refunds.groupByKey());
    windows(purchases.groupByKey(Grouped.with(Serdes.String(), Serdes.String())));
    repartitions(purchases);
    streamJoins(purchases, refunds);

    var moves = input("addresses");
    var addresses = moves.toTable();
    streamTableJoins(purchases, moves, addresses);
    tableJoins(input("accounts").toTable(Materialized.as("accounts")), addresses);
  }

  private void aggregations(
      KGroupedStream<String, String> purchases, KGroupedStream<String, String> refunds) {
    table("count", purchases.count());
    table("aggregate", purchases.aggregate(() -> "", (key, card, all) -> add(all, card)));
    table(
        "cogroup",
        purchases
            .<String>cogroup((key, card, all) -> add(all, card))
            .cogroup(refunds, (key, card, all) -> add(all, card))
            .aggregate(() -> ""));
    var reduced = purchases.reduce(Operators::add, Materialized.as("reduced"));
    table("reduce", reduced);
    table(
        "suppress for a time",
        reduced.suppress(Suppressed.untilTimeLimit(ofSeconds(50), BufferConfig.unbounded())));
  }

  private void windows(KGroupedStream<String, String> purchases) {
    var tens = TimeWindows.ofSizeWithNoGrace(ofSeconds(10));
    var tumbling = purchases.windowedBy(tens).reduce(Operators::add, Materialized.as("tumbling"));
    windowed("tumbling", tumbling);
    windowed(
        "suppress until closed",
        tumbling.suppress(
            Suppressed.untilWindowCloses(BufferConfig.unbounded()).withName("closed")));
    windowed(
        "emit on close",
        purchases
            .windowedBy(tens)
            .emitStrategy(EmitStrategy.onWindowClose())
            .reduce(Operators::add));
    windowed("hopping", purchases.windowedBy(tens.advanceBy(ofSeconds(5))).reduce(Operators::add));
    windowed(
        "sliding",
        purchases
            .windowedBy(SlidingWindows.ofTimeDifferenceWithNoGrace(ofSeconds(3)))
            .reduce(Operators::add));
    windowed(
        "session",
        purchases
            .windowedBy(SessionWindows.ofInactivityGapWithNoGrace(ofSeconds(3)))
            .reduce(Operators::add));
  }

  private void repartitions(KStream<String, String> purchases) {
    stream("repartition", purchases.repartition(Repartitioned.as("moved")));
    var byCard =
        purchases.filter((key, card) -> card != null).map((key, card) -> KeyValue.pair(card, key));
    table("groupBy", byCard.groupByKey().reduce(Operators::add));
    table("toTable", purchases.selectKey((key, card) -> key).toTable());
  }

  private void streamJoins(KStream<String, String> purchases, KStream<String, String> refunds) {
    var near = JoinWindows.ofTimeDifferenceWithNoGrace(ofSeconds(10));
    stream("inner join", purchases.join(refunds, Operators::pair, near));
    stream("left join", purchases.leftJoin(refunds, Operators::pair, near));
    stream(
        "outer join", purchases.outerJoin(refunds, Operators::pair, near, StreamJoined.as("both")));
  }

  private void streamTableJoins(
      KStream<String, String> purchases,
      KStream<String, String> moves,
      KTable<String, String> addresses) {
    stream("table join", purchases.join(addresses, Operators::pair));
    var history =
        moves.toTable(
            Materialized.as(Stores.persistentVersionedKeyValueStore("history", ofHours(1))));
    var text = Serdes.String();
    var grace = Joined.with(text, text, text, "claims", ofSeconds(20));
    stream("versioned join", input("claims").join(history, Operators::pair, grace));
    stream(
        "global join",
        purchases.join(
            topology.<String, String>globalTable(prefix + "banks"),
            (key, card) -> card,
            (card, bank) -> pair(card, Cards.read(bank))));
  }

  private void tableJoins(KTable<String, String> accounts, KTable<String, String> addresses) {
    table(
        "table-table join", accounts.outerJoin(addresses, Operators::pair, Materialized.as("homes")));
    var holders = topology.<String, String>table(prefix + "holders").mapValues(Cards::read);
    table("foreign-key join", accounts.join(holders, card -> card, Operators::pair));
    table(
        "foreign-key left join",
        accounts.leftJoin(holders, card -> card, Operators::pair, TableJoined.as("held")));
    table(
        "KTable.groupBy",
        accounts
            .groupBy((key, card) -> KeyValue.pair(card, key), Grouped.as("owners"))
            .reduce(Operators::add, Operators::remove));
    // With one key before and after, the old and the new value share a record.
    table(
        "KTable.groupBy, same key",
        accounts.groupBy(KeyValue::pair).reduce(Operators::add, Operators::remove));
  }

  private KStream<String, String> input(String name) {
    return topology.<String, String>stream(prefix + name).mapValues(Cards::read);
  }

  private void stream(String operator, KStream<String, String> results) {
    results.mapValues(card -> result(operator, false, "", card)).to(prefix + "results");
  }

  private void table(String operator, KTable<String, ?> results) {
    results.toStream().mapValues(card -> result(operator, true, "", card)).to(prefix + "results");
  }

  private void windowed(String operator, KTable<Windowed<String>, String> results) {
    results
        .toStream()
        .map((key, card) -> KeyValue.pair(key.key(), result(operator, true, bounds(key), card)))
        .to(prefix + "results");
  }

  /** In whole seconds past the hour. */
  private static String bounds(Windowed<String> key) {
    return "@%d-%d".formatted(key.window().start() / 1000 % 3600, key.window().end() / 1000 % 3600);
  }

  private static String result(String operator, boolean update, String window, Object card) {
    return Cards.object(card)
        .put("operator", operator)
        .put("update", update)
        .put("window", window)
        .toString();
  }

  private static String pair(String left, String right) {
    return left + "/" + right;
  }

  private static String add(String all, String one) {
    return all.isEmpty() ? one : all + "+" + one;
  }

  private static String remove(String all, String one) {
    return Arrays.stream(all.split("\\+"))
        .filter(each -> !each.equals(one))
        .collect(Collectors.joining("+"));
  }
}
