import java.util.Map;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.streaming.Trigger;

/**
 * {@code SparkJob BOOTSTRAP TOPIC SCHEMA FOLDER}: streams the JSON files in FOLDER/in to the topic, keyed
 * by email. Then reads the topic as a stream into FOLDER/stream, and as a batch into FOLDER/batch.
 */
public final class SparkJob {
  private SparkJob() {}

  public static void main(String[] args) throws Exception {
    String topic = args[1], schema = args[2], folder = args[3];
    Map<String, String> kafka = Map.of("kafka.bootstrap.servers", args[0]);
    SparkSession spark = SparkSession.builder().getOrCreate();

    spark.readStream().schema(schema).json(folder + "/in")
        .selectExpr("email AS key", "to_json(struct(*)) AS value")
        .writeStream().format("kafka").options(kafka).option("topic", topic)
        .option("kafka.compression.type", "zstd")
        .option("checkpointLocation", folder + "/written")
        .trigger(Trigger.AvailableNow()).start().awaitTermination();

    Dataset<Row> stream = spark.readStream().format("kafka").options(kafka)
        .option("subscribe", topic).option("startingOffsets", "earliest").load();
    parse(stream, schema).writeStream().format("json").option("checkpointLocation", folder + "/read")
        .trigger(Trigger.AvailableNow()).start(folder + "/stream").awaitTermination();

    Dataset<Row> batch = spark.read().format("kafka").options(kafka).option("subscribe", topic).load();
    parse(batch, schema).write().json(folder + "/batch");
    spark.stop();
  }

  private static Dataset<Row> parse(Dataset<Row> records, String schema) {
    String row = "from_json(string(value), '%s', map('mode', 'FAILFAST')) AS row".formatted(schema);
    return records.selectExpr("string(key)", row).selectExpr("key", "row.*");
  }
}
