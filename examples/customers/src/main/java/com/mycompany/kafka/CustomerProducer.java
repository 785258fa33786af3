package com.mycompany.kafka;

import java.io.IOException;
import java.util.List;
import java.util.Map;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.generic.GenericRecordBuilder;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.LongSerializer;

/** Writes one made-up customer a second. */
public final class CustomerProducer {
  private static final List<String> FIRST_NAMES = List.of("Maria", "James", "Michael", "Aisha");
  private static final List<String> LAST_NAMES = List.of("Garcia", "Smith", "Nguyen", "Johnson", "Patel");

  private CustomerProducer() {}

  public static void main(String[] args) throws IOException, InterruptedException {
    Schema schema =
        new Schema.Parser().parse(CustomerProducer.class.getResourceAsStream("/customer.avsc"));
    Map<String, Object> config = Map.of("bootstrap.servers", Settings.BROKERS, "client.id", "producer");
    var producer = new KafkaProducer<>(config, new LongSerializer(), new AvroSerde().serializer());
    Runtime.getRuntime().addShutdownHook(new Thread(producer::close));

    for (int count = 0; ; count++) {
      long id = System.currentTimeMillis();
      GenericRecord customer =
          new GenericRecordBuilder(schema)
              .set("id", id)
              .set("firstName", FIRST_NAMES.get(count % FIRST_NAMES.size()))
              .set("lastName", LAST_NAMES.get(count % LAST_NAMES.size()))
              .set("creditCardNumber", cardNumber(id))
              .set("created", id)
              .set("updated", id)
              .build();
      producer.send(
          new ProducerRecord<>(Settings.CUSTOMERS, id, customer),
          (where, error) ->
              System.out.println(
                  error == null ? "sent " + id + " to " + where : "failed " + id + ": " + error));
      Thread.sleep(1000);
    }
  }

  /** A Visa-shaped number that follows from the ID, with a valid check digit. */
  private static String cardNumber(long id) {
    String digits = String.format("4%014d", id * 7919 % 100_000_000_000_000L);
    int sum = 0;
    for (int i = 0; i < digits.length(); i++) {
      int digit = (digits.charAt(i) - '0') * (2 - i % 2);
      sum += digit / 10 + digit % 10;
    }
    return digits + (10 - sum % 10) % 10;
  }
}
