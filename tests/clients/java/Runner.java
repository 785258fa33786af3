import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.Map;

/**
 * Runs many scenarios in one JVM. A request is a line of tab-separated words: a class name, then
 * NAME=VALUE pairs. The answer is the scenario's output and then "ok", or "failed" and the reason.
 */
public final class Runner {
  private Runner() {}

  public static void main(String[] args) throws Exception {
    var requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line; (line = requests.readLine()) != null; ) {
      String[] words = line.split("\t");
      Map<String, String> pairs = new HashMap<>();
      for (int i = 1; i < words.length; i++) {
        String[] pair = words[i].split("=", 2);
        pairs.put(pair[0], pair[1]);
      }
      try {
        // By name, so that an old client never loads a scenario that needs a new one.
        ((Scenario) Class.forName(words[0]).getDeclaredConstructor().newInstance())
            .run(new Request(pairs));
        System.out.println("ok");
      } catch (Exception e) {
        e.printStackTrace();
        System.out.println("failed " + e.toString().replace('\n', ' '));
      }
    }
    System.exit(0);
  }
}
