import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.sink.SinkConnector;
import org.apache.kafka.connect.sink.SinkRecord;
import org.apache.kafka.connect.sink.SinkTask;

/** A Kafka Connect sink that appends each value to "file". */
public final class LineSink extends SinkConnector {
  private Map<String, String> settings;

  @Override public String version() { return "1"; }
  @Override public ConfigDef config() { return new ConfigDef(); }
  @Override public void start(Map<String, String> given) { settings = given; }
  @Override public void stop() {}
  @Override public Class<Task> taskClass() { return Task.class; }
  @Override public List<Map<String, String>> taskConfigs(int most) { return List.of(settings); }

  public static final class Task extends SinkTask {
    private Path file;

    @Override public String version() { return "1"; }
    @Override public void start(Map<String, String> given) { file = Path.of(given.get("file")); }
    @Override public void stop() {}

    @Override
    public void put(Collection<SinkRecord> records) {
      List<String> lines = records.stream().map(record -> (String) record.value()).toList();
      try {
        Files.write(file, lines, StandardOpenOption.APPEND);
      } catch (IOException e) {
        throw new UncheckedIOException(e);
      }
    }
  }
}
