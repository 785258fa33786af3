import java.io.ByteArrayOutputStream;
import java.io.File;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.security.GeneralSecurityException;
import java.util.ArrayList;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import javax.crypto.Cipher;
import javax.crypto.spec.GCMParameterSpec;
import javax.crypto.spec.SecretKeySpec;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.io.BinaryDecoder;
import org.apache.avro.io.BinaryEncoder;
import org.apache.avro.io.DecoderFactory;
import org.apache.avro.io.EncoderFactory;
import org.apache.kafka.clients.producer.ProducerInterceptor;
import org.apache.kafka.clients.producer.ProducerRecord;

/** Encrypts three fields of an Avro value. `main` prints its CPU nanoseconds for each record. */
public final class Interceptor implements ProducerInterceptor<byte[], byte[]> {
  private static final int PREFIX = 5;
  private static final int WARM_UPS = 3;

  private final GenericDatumReader<GenericRecord> reader;
  private final GenericDatumWriter<GenericRecord> writer;
  private final SecretKeySpec key = new SecretKeySpec(new byte[32], "AES");
  private final Cipher cipher = Cipher.getInstance("AES/GCM/NoPadding");
  private BinaryDecoder decoder;
  private BinaryEncoder encoder;
  private long counter;

  Interceptor(Schema schema) throws GeneralSecurityException {
    reader = new GenericDatumReader<>(schema);
    writer = new GenericDatumWriter<>(schema);
  }

  @Override
  public ProducerRecord<byte[], byte[]> onSend(ProducerRecord<byte[], byte[]> record) {
    try {
      byte[] value = record.value();
      decoder = DecoderFactory.get().binaryDecoder(value, PREFIX, value.length - PREFIX, decoder);
      GenericRecord order = reader.read(null, decoder);
      for (String field : List.of("name", "email", "card")) {
        order.put(field, encrypt(order.get(field).toString()));
      }
      var out = new ByteArrayOutputStream(value.length + 256);
      out.write(value, 0, PREFIX);
      encoder = EncoderFactory.get().binaryEncoder(out, encoder);
      writer.write(order, encoder);
      encoder.flush();
      return new ProducerRecord<>(record.topic(), record.key(), out.toByteArray());
    } catch (IOException | GeneralSecurityException e) {
      throw new IllegalStateException(e);
    }
  }

  private String encrypt(String text) throws GeneralSecurityException {
    byte[] nonce = ByteBuffer.allocate(12).putLong(++counter).array();
    cipher.init(Cipher.ENCRYPT_MODE, key, new GCMParameterSpec(128, nonce));
    byte[] sealed = cipher.doFinal(text.getBytes(StandardCharsets.UTF_8));
    return Base64.getUrlEncoder()
        .encodeToString(ByteBuffer.allocate(12 + sealed.length).put(nonce).put(sealed).array());
  }

  @Override
  public void configure(Map<String, ?> settings) {}

  @Override
  public void close() {}

  /** Takes the schema's path and the number of repeats, and reads records from stdin. */
  public static void main(String[] arguments) throws Exception {
    var interceptor = new Interceptor(new Schema.Parser().parse(new File(arguments[0])));
    List<ProducerRecord<byte[], byte[]>> records = new ArrayList<>();
    for (var input = ByteBuffer.wrap(System.in.readAllBytes()); input.hasRemaining(); ) {
      byte[] value = new byte[input.getInt()];
      input.get(value);
      records.add(new ProducerRecord<>("orders", value));
    }
    var clock = ManagementFactory.getThreadMXBean();
    for (int repeat = -WARM_UPS; repeat < Integer.parseInt(arguments[1]); repeat++) {
      long started = clock.getCurrentThreadCpuTime(), count = 200_000, bytes = 0;
      for (int n = 0; n < count; n++) {
        bytes += interceptor.onSend(records.get(n % records.size())).value().length;
      }
      if (repeat >= 0 && bytes > 0) {
        System.out.println((clock.getCurrentThreadCpuTime() - started) / count);
      }
    }
  }
}
