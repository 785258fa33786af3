import java.util.List;

/** Joins a group, prints records, and commits. */
final class Consume implements Scenario {
  @Override
  public void run(Request request) throws Exception {
    try (var consumer = request.consumer()) {
      consumer.subscribe(List.of(request.topic()));
      Request.print(request.count(), () -> consumer.poll(Request.POLL));
      consumer.commitSync();
    }
  }
}
