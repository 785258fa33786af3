import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.processor.StateRestoreListener;

/**
 * Starts a Kafka Streams application, which runs on until {@link StopApplication}. The request's
 * topic is the prefix of the application's input and output topics.
 */
abstract class Application implements Scenario, StateRestoreListener {
  static final Map<String, Application> RUNNING = new ConcurrentHashMap<>();

  /** The number of records restored from each changelog. */
  final Map<String, Long> restored = new ConcurrentHashMap<>();

  KafkaStreams streams;
  volatile Throwable failure;

  abstract void define(StreamsBuilder topology, String prefix);

  @Override
  public final void run(Request request) {
    var topology = new StreamsBuilder();
    define(topology, request.topic());
    streams = new KafkaStreams(topology.build(), new StreamsConfig(request.config()));
    streams.setGlobalStateRestoreListener(this);
    streams.setUncaughtExceptionHandler(
        error -> {
          failure = error;
          return StreamThreadExceptionResponse.SHUTDOWN_CLIENT;
        });
    RUNNING.put(request.topic(), this);
    streams.start();
  }

  @Override
  public void onRestoreStart(TopicPartition changelog, String store, long start, long end) {}

  @Override
  public void onBatchRestored(TopicPartition changelog, String store, long end, long records) {
    restored.merge(changelog.topic(), records, Long::sum);
  }

  @Override
  public void onRestoreEnd(TopicPartition changelog, String store, long records) {}
}
