import org.apache.kafka.streams.CloseOptions;
import org.apache.kafka.streams.CloseOptions.GroupMembershipOperation;

/** Stops an {@link Application} and wipes its local state. */
final class StopApplication implements Scenario {
  @Override
  public void run(Request request) {
    var streams = Application.RUNNING.remove(request.topic()).streams;
    // By leaving the group, it spares the next run the wait for its session to expire.
    streams.close(
        CloseOptions.timeout(Request.PATIENCE)
            .withGroupMembershipOperation(GroupMembershipOperation.LEAVE_GROUP));
    streams.cleanUp();
  }
}
