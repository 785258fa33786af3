import java.util.List;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.TopicExistsException;

/** One producer and one consumer use a topic before and after it gets a new ID, a half of the file each time. */
final class Recreate implements Scenario {
  @Override
  public void run(Request request) throws Exception {
    List<String> values = request.values();
    int half = values.size() / 2;
    var partitions = List.of(new TopicPartition(request.topic(), 0));
    try (var admin = Admin.create(request.config());
        var producer = request.producer();
        var consumer = request.consumer()) {
      consumer.assign(partitions);
      Produce.send(producer, request.topic(), values.subList(0, half));
      Request.print(half, () -> consumer.poll(Request.POLL));

      admin.deleteTopics(List.of(request.topic())).all().get();
      try {
        admin.createTopics(List.of(new NewTopic(request.topic(), 1, (short) 1))).all().get();
      } catch (ExecutionException e) {
        // The clients' own metadata requests may have created it first.
        if (!(e.getCause() instanceof TopicExistsException)) {
          throw e;
        }
      }

      Produce.send(producer, request.topic(), values.subList(half, values.size()));
      consumer.seek(partitions.get(0), 0);
      Request.print(half, () -> consumer.poll(Request.POLL));
    }
  }
}
