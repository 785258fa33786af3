# One key for each audience: keys, not masks, are what keeps them apart.
apiVersion: topicveil.dev/v1alpha1
kind: EncryptionKey
metadata: {name: hr-bank}
---
apiVersion: topicveil.dev/v1alpha1
kind: EncryptionKey
metadata: {name: hr-address}
---
apiVersion: topicveil.dev/v1alpha1
kind: EncryptionKey
metadata: {name: hr-contact}
---
apiVersion: topicveil.dev/v1alpha1
kind: ClusterPiiRule
metadata: {name: hr}
spec:
  topics: [hr.employees]
  rules:
    - {field: bank.*, action: encrypt, encrypt: {key: hr-bank}}
    - {field: address.*, action: encrypt, encrypt: {key: hr-address}}
    - {field: emergencyContact.*, action: encrypt, encrypt: {key: hr-contact}}

    - {direction: fetch, field: address.street, action: mask}
    - {direction: fetch, field: address.postcode, action: mask, mask: {keepFirst: 3}}
    - direction: fetch
      field: emergencyContact.*
      action: mask
      when: purpose != "duty-of-care" || workload.serviceAccount != "manager-" + record.manager
    # Only payroll still has business with those who have left.
    - direction: fetch
      in: payload
      action: block
      when: record.hasLeft && !("payroll" in workload.roles)
---
apiVersion: topicveil.dev/v1alpha1
kind: AccessPolicy
metadata: {name: hr}
spec:
  topics: [hr.employees]
  ungranted: deny
  grants:
    - {serviceAccounts: [hr/payroll], purposes: [salary], keys: [hr-bank], roles: [payroll]}
    - {serviceAccounts: [hr/payroll], purposes: [headcount]}
    - {serviceAccounts: [hr/estates], keys: [hr-address]}
    - {serviceAccounts: [hr/manager-*], purposes: [duty-of-care], keys: [hr-contact]}
---
# What an admitted reader has no key for arrives empty, rather than as ciphertext.
apiVersion: topicveil.dev/v1alpha1
kind: AccessPolicy
metadata: {name: hr-masks}
spec:
  topics: [hr.employees]
  ungranted: mask
