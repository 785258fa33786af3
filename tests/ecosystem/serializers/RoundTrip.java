import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import com.google.protobuf.DescriptorProtos.FileDescriptorProto;
import com.google.protobuf.Descriptors.Descriptor;
import com.google.protobuf.Descriptors.FileDescriptor;
import com.google.protobuf.DynamicMessage;
import com.google.protobuf.Message;
import java.io.ByteArrayOutputStream;
import java.io.File;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.io.DecoderFactory;
import org.apache.avro.io.EncoderFactory;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Writes one value for each case with the serializer that it names, through a proxy, and reads it
 * back through the proxy and straight from the broker. Values come and go in their plain encoding.
 */
public final class RoundTrip {
  private static final ObjectMapper JSON = new ObjectMapper();
  private static final String GLUE_JSON =
      "com.amazonaws.services.schemaregistry.serializers.json.JsonDataWithSchema";

  public static void main(String[] arguments) throws Exception {
    ObjectNode results = JSON.createObjectNode();
    for (JsonNode job : JSON.readTree(new File(arguments[0]))) {
      ObjectNode result = results.putObject(job.get("topic").asText());
      try {
        write(job);
        result.put("opened", read(job, "proxy"));
        result.put("stored", read(job, "broker"));
      } catch (Exception | LinkageError error) {
        StringWriter trace = new StringWriter();
        error.printStackTrace(new PrintWriter(trace));
        result.put("error", trace.toString());
      }
    }
    JSON.writeValue(new File(arguments[1]), results);
    System.exit(0);
  }

  private static Map<String, Object> settings(JsonNode job, String server) {
    Map<String, Object> settings = new HashMap<>();
    JsonNode config = job.get("config");
    config.fieldNames().forEachRemaining(name -> settings.put(name, config.get(name).asText()));
    settings.put("bootstrap.servers", job.get(server).asText());
    return settings;
  }

  private static void write(JsonNode job) throws Exception {
    Map<String, Object> settings = settings(job, "proxy");
    settings.put("key.serializer", StringSerializer.class);
    settings.put("value.serializer", job.get("serializer").asText());
    settings.put("compression.type", "gzip");
    try (KafkaProducer<String, Object> producer = new KafkaProducer<>(settings)) {
      producer.send(new ProducerRecord<>(job.get("topic").asText(), decode(job))).get();
    }
  }

  private static byte[] read(JsonNode job, String server) throws Exception {
    Map<String, Object> settings = settings(job, server);
    settings.put("key.deserializer", StringDeserializer.class);
    settings.put("value.deserializer", job.get("deserializer").asText());
    // Apicurio names DynamicMessage in this header, and then cannot load it as a generated class.
    settings.put("apicurio.registry.headers.value.msgType.name", "unused");
    settings.put("auto.offset.reset", "earliest");
    settings.put("fetch.max.wait.ms", "50");
    try (KafkaConsumer<String, Object> consumer = new KafkaConsumer<>(settings)) {
      consumer.assign(List.of(new TopicPartition(job.get("topic").asText(), 0)));
      return encode(job, consumer.poll(Duration.ofSeconds(60)).iterator().next().value());
    }
  }

  private static Object decode(JsonNode job) throws Exception {
    byte[] value = job.get("value").binaryValue();
    String schema = job.get("schema").asText();
    switch (job.get("format").asText()) {
      case "AVRO":
        var decoder = DecoderFactory.get().binaryDecoder(value, null);
        return new GenericDatumReader<>(new Schema.Parser().parse(schema)).read(null, decoder);
      case "PROTOBUF":
        var proto = FileDescriptorProto.parseFrom(job.get("schema").binaryValue());
        FileDescriptor file = FileDescriptor.buildFrom(proto, new FileDescriptor[0]);
        Descriptor message = file.findMessageTypeByName(job.get("message").asText());
        return DynamicMessage.parseFrom(message, value);
      default:
        if (!job.get("serializer").asText().contains("Glue")) {
          return JSON.readTree(value);
        }
        var builder = Class.forName(GLUE_JSON).getMethod("builder", String.class, String.class);
        Object built = builder.invoke(null, schema, JSON.readTree(value).toString());
        return built.getClass().getMethod("build").invoke(built);
    }
  }

  private static byte[] encode(JsonNode job, Object value) throws Exception {
    switch (job.get("format").asText()) {
      case "AVRO":
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        Schema schema = new Schema.Parser().parse(job.get("schema").asText());
        Object datum = value instanceof byte[] raw ? ByteBuffer.wrap(raw) : value;
        new GenericDatumWriter<>(schema)
            .write(datum, EncoderFactory.get().directBinaryEncoder(bytes, null));
        return bytes.toByteArray();
      case "PROTOBUF":
        return ((Message) value).toByteArray();
      default:
        if (value.getClass().getName().equals(GLUE_JSON)) {
          value = JSON.readTree((String) value.getClass().getMethod("getPayload").invoke(value));
        }
        return JSON.writeValueAsBytes(value);
    }
  }
}
