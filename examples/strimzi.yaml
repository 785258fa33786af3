# For a Strimzi cluster `my-cluster` in `kafka`, with a TLS listener on 9093. Copy these Secrets:
#   my-cluster-cluster-ca-cert, and the KafkaUser `topicveil`'s, to the operator's namespace;
#   the KafkaUser `shop`'s (tls or scram-sha-512) to the application's.
apiVersion: topicveil.dev/v1alpha1
kind: KafkaConnection
metadata: {name: default}
spec:
  bootstrap: [my-cluster-kafka-bootstrap.kafka.svc:9093]
  tls: {caSecret: my-cluster-cluster-ca-cert}
  credentialsSecret: topicveil
  violationsTopic: topicveil.violations
  auditTopic: topicveil.audit
---
# The application sets security.protocol=PLAINTEXT, and its sidecar logs in.
apiVersion: v1
kind: Pod
metadata:
  name: shop
  annotations: {topicveil.dev/inject: "true", topicveil.dev/credentials: shop}
spec:
  containers: [{name: app, image: registry.example.com/shop}]
