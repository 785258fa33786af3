import java.util.List;

/** Sends the file in transactions of {@code count} records, aborting every second one. */
final class Transact implements Scenario {
  @Override
  public void run(Request request) throws Exception {
    List<String> values = request.values();
    int size = request.count();
    try (var producer = request.producer()) {
      producer.initTransactions();
      for (int first = 0; first < values.size(); first += size) {
        producer.beginTransaction();
        Produce.send(producer, request.topic(), values.subList(first, first + size));
        if (first / size % 2 == 0) {
          producer.commitTransaction();
        } else {
          producer.abortTransaction();
        }
      }
    }
  }
}
