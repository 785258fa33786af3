/**
 * Prints an {@link Application}'s state, and then each changelog from which it has restored
 * records. Fails if the application has.
 */
final class DescribeApplication implements Scenario {
  @Override
  public void run(Request request) throws Exception {
    var application = Application.RUNNING.get(request.topic());
    if (application.failure != null) {
      var cause = application.failure;
      while (cause.getCause() != null) {
        cause = cause.getCause();
      }
      throw new Exception(cause);
    }
    System.out.println("> " + application.streams.state());
    application.restored.forEach(
        (changelog, records) -> {
          if (records > 0) {
            System.out.println("> " + changelog);
          }
        });
  }
}
