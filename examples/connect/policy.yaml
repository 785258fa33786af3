# What a Connect worker writes to Kafka for itself. docs/connect.md explains it.
apiVersion: topicveil.dev/v1alpha1
kind: EncryptionKey
metadata: {name: connect}
---
apiVersion: topicveil.dev/v1alpha1
kind: EncryptionKey
metadata: {name: connect-ids}
spec: {deterministic: true}
---
apiVersion: topicveil.dev/v1alpha1
kind: ClusterPiiRule
metadata: {name: connect-state}
spec:
  topics: [connect-configs, connect-offsets, connect-status]
  rules:
    - {in: payload, action: encrypt, encrypt: {key: connect}}
---
apiVersion: topicveil.dev/v1alpha1
kind: ClusterPiiRule
metadata: {name: connect-dead-letters}
spec:
  topics: ["dlq.*"]
  rules:
    - {in: payload, action: encrypt, encrypt: {key: connect}}
    - {in: headers, action: encrypt, encrypt: {key: connect}}
    - {in: key, action: encrypt, encrypt: {key: connect-ids}}
---
apiVersion: topicveil.dev/v1alpha1
kind: AccessPolicy
metadata: {name: connect}
spec:
  topics: [connect-configs, connect-offsets, connect-status, "dlq.*"]
  # A worker that took ciphertext for its state would lose its place.
  ungranted: deny
  grants:
    - {serviceAccounts: [connect/worker], keys: [connect, connect-ids]}
