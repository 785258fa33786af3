import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.common.Node;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;

/** Calls that go to the controller, a leader, a coordinator and each broker. Prints what it learns. */
final class Administer implements Scenario {
  @Override
  public void run(Request request) throws Exception {
    String group = request.pairs().get("group.id");
    var partition = new TopicPartition(request.topic(), 0);
    try (var admin = Admin.create(request.config())) {
      for (Node node : admin.describeCluster().nodes().get()) {
        var broker = new ConfigResource(ConfigResource.Type.BROKER, node.idString());
        var config = admin.describeConfigs(List.of(broker)).all().get().get(broker);
        print("broker-" + config.get("node.id").value(), node);
      }
      var topic = admin.describeTopics(List.of(request.topic())).allTopicNames().get();
      print("leader", topic.get(request.topic()).partitions().get(0).leader());
      print("coordinator", admin.describeConsumerGroups(List.of(group)).all().get().get(group).coordinator());

      var committed = admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get();
      System.out.println("> committed " + committed.get(partition).offset());
      admin.deleteRecords(Map.of(partition, RecordsToDelete.beforeOffset(request.count()))).all().get();
      var earliest = admin.listOffsets(Map.of(partition, OffsetSpec.earliest())).all().get();
      System.out.println("> earliest " + earliest.get(partition).offset());
      admin.deleteConsumerGroups(List.of(group)).all().get();
    }
  }

  private static void print(String role, Node node) {
    System.out.println("> " + role + " " + node.host() + ":" + node.port());
  }
}
