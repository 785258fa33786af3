# Each customer's address is encrypted with a secret of their own, which PostgreSQL keeps.
apiVersion: topicveil.dev/v1alpha1
kind: EncryptionKey
metadata: {name: customers}
spec:
  subjects: {postgres: {credentialsSecret: customers-db}}
  writers: ["demo/*"]
---
apiVersion: topicveil.dev/v1alpha1
kind: PiiRule
metadata: {name: orders}
spec:
  topics: [demo.orders]
  rules:
    - {field: email, action: encrypt, encrypt: {key: customers, subject: customer}}
---
apiVersion: topicveil.dev/v1alpha1
kind: AccessPolicy
metadata: {name: demo-orders}
spec:
  topics: [demo.orders]
  grants:
    - {serviceAccounts: [demo/consumer], keys: [customers]}
