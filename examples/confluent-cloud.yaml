# Confluent Cloud takes API keys over SASL PLAIN and TLS. In the operator's namespace:
#   kubectl create secret generic confluent-kafka --from-literal=mechanism=PLAIN \
#     --from-literal=username=KEY --from-literal=password=SECRET
#   kubectl create secret generic confluent-registry --from-literal=username=KEY --from-literal=password=SECRET
apiVersion: topicveil.dev/v1alpha1
kind: KafkaConnection
metadata: {name: default}
spec:
  bootstrap: [pkc-00000.eu-west-1.aws.confluent.cloud:9092]
  tls: {}
  credentialsSecret: confluent-kafka
  schemaRegistry:
    url: https://psrc-00000.eu-west-1.aws.confluent.cloud
    credentialsSecret: confluent-registry
  violationsTopic: topicveil.violations
  auditTopic: topicveil.audit
---
# The application keeps its own API key, and changes SASL_SSL to SASL_PLAINTEXT. Its sidecar adds TLS.
apiVersion: v1
kind: Pod
metadata:
  name: shop
  annotations: {topicveil.dev/inject: "true"}
spec:
  containers: [{name: app, image: registry.example.com/shop}]
