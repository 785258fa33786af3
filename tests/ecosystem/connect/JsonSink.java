import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.json.JsonConverter;
import org.apache.kafka.connect.sink.SinkConnector;
import org.apache.kafka.connect.sink.SinkRecord;
import org.apache.kafka.connect.sink.SinkTask;

/** A Kafka Connect sink that appends to "file" what its converters gave it: [key, value]. */
public final class JsonSink extends SinkConnector {
  private Map<String, String> settings;

  @Override public String version() { return "1"; }
  @Override public ConfigDef config() { return new ConfigDef(); }
  @Override public void start(Map<String, String> given) { settings = given; }
  @Override public void stop() {}
  @Override public Class<Task> taskClass() { return Task.class; }
  @Override public List<Map<String, String>> taskConfigs(int most) { return List.of(settings); }

  public static final class Task extends SinkTask {
    private final JsonConverter json = new JsonConverter();
    private Path file;

    @Override public String version() { return "1"; }
    @Override public void stop() {}

    @Override
    public void start(Map<String, String> given) {
      file = Path.of(given.get("file"));
      json.configure(Map.of("schemas.enable", false), false);
    }

    @Override
    public void put(Collection<SinkRecord> records) {
      List<String> lines = records.stream().map(this::line).toList();
      try {
        Files.write(file, lines, StandardOpenOption.APPEND);
      } catch (IOException e) {
        throw new UncheckedIOException(e);
      }
    }

    private String line(SinkRecord record) {
      String key = text(record.keySchema(), record.key());
      return "[%s,%s]".formatted(key, text(record.valueSchema(), record.value()));
    }

    private String text(Schema schema, Object value) {
      return value == null ? "null" : new String(json.fromConnectData("", schema, value), StandardCharsets.UTF_8);
    }
  }
}
