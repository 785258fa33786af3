import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.time.Instant;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeoutException;
import java.util.function.Supplier;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The pairs "topic", "file" and "count" are the scenario's; all others configure the client. */
record Request(Map<String, String> pairs) {
  static final Duration POLL = Duration.ofMillis(200);
  static final Duration PATIENCE = Duration.ofMinutes(3);

  String topic() {
    return pairs.get("topic");
  }

  int count() {
    return Integer.parseInt(pairs.get("count"));
  }

  List<String> values() throws IOException {
    return Files.readAllLines(Path.of(pairs.get("file")));
  }

  Map<String, Object> config() {
    Map<String, Object> config = new HashMap<>(pairs);
    config.keySet().removeAll(List.of("topic", "file", "count"));
    return config;
  }

  KafkaProducer<String, String> producer() {
    return new KafkaProducer<>(config(), new StringSerializer(), new StringSerializer());
  }

  KafkaConsumer<String, String> consumer() {
    Map<String, Object> config = config();
    config.put("auto.offset.reset", "earliest");
    config.put("fetch.max.wait.ms", "50");
    return new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer());
  }

  /** Polls until it has printed {@code count} values. */
  static void print(int count, Supplier<ConsumerRecords<String, String>> poll)
      throws TimeoutException {
    Instant deadline = Instant.now().plus(PATIENCE);
    for (int read = 0; read < count; ) {
      if (Instant.now().isAfter(deadline)) {
        throw new TimeoutException("read " + read + " of " + count + " records");
      }
      for (var record : poll.get()) {
        System.out.println("> " + record.value());
        read++;
      }
    }
  }
}
