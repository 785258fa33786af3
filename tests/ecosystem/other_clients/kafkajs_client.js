// KafkaJS at its defaults. test_clients.py describes the arguments.
const { readFileSync } = require("node:fs");
const { CompressionTypes, Kafka } = require("kafkajs");

const [command, bootstrap, topic, option] = process.argv.slice(2);
const kafka = new Kafka({ brokers: [bootstrap] });

function batches() {
  const compression = { none: CompressionTypes.None, gzip: CompressionTypes.GZIP }[option];
  const message = (it) => ({ ...it, value: it.value && JSON.stringify(it.value) });
  const input = JSON.parse(readFileSync(0, "utf8"));
  return input.map((records) => ({ topic, compression, messages: records.map(message) }));
}

async function produce() {
  const producer = kafka.producer();
  await producer.connect();
  for (const batch of batches()) await producer.send(batch);
  await producer.disconnect();
}

async function transact() {
  const producer = kafka.producer({ transactionalId: topic, idempotent: true });
  await producer.connect();
  for (const [index, batch] of batches().entries()) {
    const transaction = await producer.transaction();
    await transaction.send(batch);
    await (index % 2 ? transaction.abort() : transaction.commit());
  }
  await producer.disconnect();
}

async function consume() {
  const consumer = kafka.consumer({ groupId: topic });
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  await consumer.run({
    eachMessage: async ({ message: { key, value, headers } }) => {
      const texts = Object.entries(headers).map(([name, it]) => [name, String(it)]);
      const record = { key: key && String(key), value: JSON.parse(value) };
      console.log(">", JSON.stringify({ ...record, headers: Object.fromEntries(texts) }));
    },
  });
}

({ produce, transact, consume })[command]();
