import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;

/** Sends every line of the file without waiting, then prints each one's offset or error. */
final class Outcomes implements Scenario {
  @Override
  public void run(Request request) throws Exception {
    try (var producer = request.producer()) {
      List<Future<RecordMetadata>> sends = new ArrayList<>();
      for (String value : request.values()) {
        sends.add(producer.send(new ProducerRecord<>(request.topic(), value)));
      }
      for (var send : sends) {
        try {
          System.out.println("> " + send.get().offset());
        } catch (ExecutionException e) {
          System.out.println("> " + e.getCause());
        }
      }
    }
  }
}
