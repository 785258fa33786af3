import java.util.ArrayList;
import java.util.List;

/** Formats a node's storage and starts it, in one JVM: {@code Broker PROPERTIES FORMAT-OPTION...} */
public final class Broker {
  private Broker() {}

  public static void main(String[] args) {
    List<String> format = new ArrayList<>(List.of("format", "--ignore-formatted", "--config"));
    format.addAll(List.of(args));
    int status = kafka.tools.StorageTool.execute(format.toArray(String[]::new), System.out);
    if (status != 0) {
      System.exit(status);
    }
    kafka.Kafka.main(new String[] {args[0]});
  }
}
