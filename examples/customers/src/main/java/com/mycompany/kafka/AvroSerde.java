package com.mycompany.kafka;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.net.URI;
import java.net.URLConnection;
import java.nio.ByteBuffer;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.io.DecoderFactory;
import org.apache.avro.io.EncoderFactory;
import org.apache.kafka.common.errors.SerializationException;
import org.apache.kafka.common.serialization.Deserializer;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serializer;

/** Avro in Confluent's framing: a zero byte, the schema's ID in the registry, then the record. */
final class AvroSerde implements Serde<GenericRecord> {
  private static final int PREFIX = 5;
  private static final ObjectMapper JSON = new ObjectMapper();

  private record Registration(String topic, Schema schema) {}

  private final Map<Registration, Integer> ids = new ConcurrentHashMap<>();
  private final Map<Integer, Schema> schemas = new ConcurrentHashMap<>();

  @Override
  public Serializer<GenericRecord> serializer() {
    return (topic, record) -> record == null ? null : write(topic, record);
  }

  @Override
  public Deserializer<GenericRecord> deserializer() {
    return (topic, bytes) -> bytes == null ? null : read(bytes);
  }

  private byte[] write(String topic, GenericRecord record) {
    int id = ids.computeIfAbsent(new Registration(topic, record.getSchema()), AvroSerde::register);
    var out = new ByteArrayOutputStream();
    out.writeBytes(ByteBuffer.allocate(PREFIX).put((byte) 0).putInt(id).array());
    try {
      new GenericDatumWriter<GenericRecord>(record.getSchema())
          .write(record, EncoderFactory.get().directBinaryEncoder(out, null));
    } catch (IOException e) {
      throw new SerializationException(e);
    }
    return out.toByteArray();
  }

  private GenericRecord read(byte[] bytes) {
    Schema schema = schemas.computeIfAbsent(ByteBuffer.wrap(bytes).getInt(1), AvroSerde::fetch);
    var decoder = DecoderFactory.get().binaryDecoder(bytes, PREFIX, bytes.length - PREFIX, null);
    try {
      return new GenericDatumReader<GenericRecord>(schema).read(null, decoder);
    } catch (IOException e) {
      throw new SerializationException(e);
    }
  }

  private static int register(Registration wanted) {
    String path = "/subjects/" + wanted.topic() + "-value/versions";
    return ask(path, Map.of("schema", wanted.schema().toString())).get("id").asInt();
  }

  private static Schema fetch(int id) {
    return new Schema.Parser().parse(ask("/schemas/ids/" + id, null).get("schema").asText());
  }

  private static JsonNode ask(String path, Object body) {
    try {
      URLConnection http = URI.create(Settings.REGISTRY + path).toURL().openConnection();
      if (body != null) {
        http.setRequestProperty("Content-Type", "application/vnd.schemaregistry.v1+json");
        http.setDoOutput(true);
        try (OutputStream out = http.getOutputStream()) {
          out.write(JSON.writeValueAsBytes(body));
        }
      }
      try (InputStream in = http.getInputStream()) {
        return JSON.readTree(in);
      }
    } catch (IOException e) {
      throw new SerializationException("the schema registry did not answer " + path, e);
    }
  }
}
