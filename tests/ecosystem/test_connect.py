"""What a Connect worker writes for itself, under examples/connect."""

import json
import secrets

from harness import eventually, segments, unique

TEXT_KEYS = {"key.converter": "org.apache.kafka.connect.storage.StringConverter"}


def word():
    """One token, so that a JSON parser quotes all of it in its error."""
    return f"planted{secrets.token_hex(6)}"


def protected_input(kafka, start_proxy, key, value):
    """A topic with one encrypted record, and the settings of a sink that decrypts it."""
    rules = """
kind: EncryptionKey
apiVersion: topicveil.dev/v1alpha1
metadata: {name: ids}
spec: {deterministic: true}
---
kind: PiiRule
apiVersion: topicveil.dev/v1alpha1
metadata: {name: input}
spec:
  rules: [{in: payload, action: encrypt}, {in: key, action: encrypt, encrypt: {key: ids}}]
"""
    proxy, topic = start_proxy(rules, kafka.bootstrap), kafka.create_topic()
    kafka.produce(topic, [value], via=proxy.bootstrap, key=key)
    return topic, TEXT_KEYS | {"consumer.override.bootstrap.servers": proxy.bootstrap}


def test_a_password_in_a_connectors_settings_is_protected(connect, kafka):
    password = word()
    sink = connect.create_sink(kafka.create_topic(), {"connection.password": password})
    assert connect.request("GET", f"connectors/{sink}/config")["connection.password"] == password
    segments.assert_absent(kafka, password, written=["connect-configs"])


def test_a_value_in_a_failed_tasks_stack_trace_is_protected(connect, kafka, start_proxy):
    key, value = word(), word()
    topic, config = protected_input(kafka, start_proxy, key, value)
    sink = connect.create_sink(topic, config)
    assert value in eventually(lambda: connect.failure(sink), "the sink to fail")
    segments.assert_absent(kafka, key, value, written=[topic, "connect-status"])


def test_a_dead_letter_is_protected_and_read_back(connect, kafka, start_proxy, worker_proxy):
    key, value = json.dumps({"email": (email := word())}), word()
    topic, config = protected_input(kafka, start_proxy, key, value)
    letters = kafka.create_topic(unique("dlq.sink"))
    tolerant = {
        "errors.tolerance": "all",
        "errors.deadletterqueue.topic.name": letters,
        "errors.deadletterqueue.context.headers.enable": True,
    }
    connect.create_sink(topic, config | tolerant)

    (letter,) = kafka.consume(letters, 1, via=worker_proxy.bootstrap)
    assert (letter.key().decode(), letter.value().decode()) == (key, value)
    assert value.encode() in dict(letter.headers())["__connect.errors.exception.stacktrace"]
    segments.assert_absent(kafka, email, value, written=[topic, letters])
