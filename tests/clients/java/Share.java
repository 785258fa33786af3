import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.StringDeserializer;

/** Reads as a share group, and acknowledges. */
final class Share implements Scenario {
  @Override
  public void run(Request request) throws Exception {
    try (var admin = Admin.create(request.config())) {
      var group = new ConfigResource(ConfigResource.Type.GROUP, request.pairs().get("group.id"));
      var fromStart = new ConfigEntry("share.auto.offset.reset", "earliest");
      var change = new AlterConfigOp(fromStart, AlterConfigOp.OpType.SET);
      admin.incrementalAlterConfigs(Map.of(group, List.of(change))).all().get();
    }
    var text = new StringDeserializer();
    try (var consumer = new KafkaShareConsumer<>(request.config(), text, text)) {
      consumer.subscribe(List.of(request.topic()));
      Request.print(request.count(), () -> consumer.poll(Request.POLL));
      for (var failure : consumer.commitSync().values()) {
        if (failure.isPresent()) {
          throw failure.get();
        }
      }
    }
  }
}
