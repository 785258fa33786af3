# The table of customers.sql, as connector.json captures it. docs/debezium.md explains it.
apiVersion: topicveil.dev/v1alpha1
kind: EncryptionKey
metadata: {name: customers}
---
apiVersion: topicveil.dev/v1alpha1
kind: EncryptionKey
metadata: {name: customer-ids}
spec: {deterministic: true}
---
apiVersion: topicveil.dev/v1alpha1
kind: ClusterPiiRule
metadata: {name: customers}
spec:
  topics: [shop-db.public.customers]
  rules:
    # The primary key is in the record's key, in its value and, when it changes, in a header.
    - {in: key, field: email, action: encrypt, encrypt: {key: customer-ids}}
    - {field: "**.email", action: encrypt, encrypt: {key: customer-ids}}
    - {in: headers, field: __debezium.oldkey, action: encrypt, encrypt: {key: customers}}
    - {in: headers, field: __debezium.newkey, action: encrypt, encrypt: {key: customers}}

    - {field: "**.full_name", action: encrypt, encrypt: {key: customers}}
    - {field: "**.ssn", action: encrypt, encrypt: {key: customers}}
    - {field: "**.photo", action: encrypt, encrypt: {key: customers}}
    - {field: "**.cards", action: encrypt, encrypt: {key: customers}}
    - {field: "**.profile", pointer: /passport, action: encrypt, encrypt: {key: customers}}

    # Numbers and dates have no room for ciphertext.
    - {field: "**.phone", action: encrypt, encrypt: {key: customers, inHeader: true}}
    - {field: "**.salary", action: encrypt, encrypt: {key: customers, inHeader: true}}
    - {field: "**.debt.value", action: encrypt, encrypt: {key: customers, inHeader: true}}
    - {field: "**.born", action: encrypt, encrypt: {key: customers, inHeader: true}}

    - {field: "**.address", action: mask, mask: {string: withheld}}
    - {field: "**.income", action: mask}
    - {field: "**.notes", type: detect, detectors: [email], action: mask}
---
apiVersion: topicveil.dev/v1alpha1
kind: AccessPolicy
metadata: {name: customers}
spec:
  topics: [shop-db.public.customers]
  grants:
    # Writing with a deterministic key takes a grant.
    - {serviceAccounts: [connect/worker], keys: [customer-ids]}
    - {serviceAccounts: [billing/connect], keys: [customers, customer-ids]}
