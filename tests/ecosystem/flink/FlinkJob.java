import java.util.Scanner;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.table.api.TableResult;
import org.apache.flink.types.Row;
import org.apache.flink.util.CloseableIterator;

/** Runs the SQL statements on stdin, each to its end, and prints the first column of what they select. */
public final class FlinkJob {
  private FlinkJob() {}

  @SuppressWarnings("try")
  public static void main(String[] args) throws Exception {
    Configuration settings = new Configuration();
    for (String host : new String[] {"rest.bind-address", "jobmanager.bind-host", "taskmanager.bind-host"}) {
      settings.setString(host, "127.0.0.1");
    }
    settings.setString("parallelism.default", "1");
    settings.setString("execution.checkpointing.interval", "200 ms");
    settings.setString("restart-strategy.type", "none");
    TableEnvironment flink = TableEnvironment.create(settings);

    for (String statement : new Scanner(System.in).useDelimiter(";\\s*").tokens().toList()) {
      TableResult result = flink.executeSql(statement);
      if (!statement.startsWith("SELECT")) {
        result.await();
        continue;
      }
      try (CloseableIterator<Row> rows = result.collect()) {
        rows.forEachRemaining(row -> System.out.println(row.getField(0)));
      }
    }
    System.exit(0);
  }
}
