import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Future;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;

/** Sends every line of the file, and fails if any send does. */
final class Produce implements Scenario {
  @Override
  public void run(Request request) throws Exception {
    try (var producer = request.producer()) {
      send(producer, request.topic(), request.values());
    }
  }

  static void send(Producer<String, String> producer, String topic, List<String> values)
      throws Exception {
    List<Future<?>> sends = new ArrayList<>();
    for (String value : values) {
      sends.add(producer.send(new ProducerRecord<>(topic, value)));
    }
    producer.flush();
    for (Future<?> send : sends) {
      send.get();
    }
  }
}
