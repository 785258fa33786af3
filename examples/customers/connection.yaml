apiVersion: topicveil.dev/v1alpha1
kind: KafkaConnection
metadata: {name: default}
spec:
  bootstrap: [kafka.kafka.svc:9092]
  schemaRegistry: {url: "http://registry.kafka.svc:8081"}
  violationsTopic: demo.data.violation
  auditTopic: demo.audit
