import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.source.SourceConnector;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.source.SourceTask;

/** A Kafka Connect source that sends each line of "file" to "topic", once. */
public final class LineSource extends SourceConnector {
  private Map<String, String> settings;

  @Override public String version() { return "1"; }
  @Override public ConfigDef config() { return new ConfigDef(); }
  @Override public void start(Map<String, String> given) { settings = given; }
  @Override public void stop() {}
  @Override public Class<Task> taskClass() { return Task.class; }
  @Override public List<Map<String, String>> taskConfigs(int most) { return List.of(settings); }

  public static final class Task extends SourceTask {
    private Map<String, String> settings;
    private boolean sent;

    @Override public String version() { return "1"; }
    @Override public void start(Map<String, String> given) { settings = given; }
    @Override public void stop() {}

    @Override
    public List<SourceRecord> poll() throws InterruptedException {
      if (sent) {
        Thread.sleep(500);
        return null;
      }
      sent = true;
      try {
        return Files.readAllLines(Path.of(settings.get("file"))).stream()
            .map(line -> new SourceRecord(Map.of(), Map.of(), settings.get("topic"), Schema.STRING_SCHEMA, line))
            .toList();
      } catch (IOException e) {
        throw new UncheckedIOException(e);
      }
    }
  }
}
