apiVersion: topicveil.dev/v1alpha1
kind: PiiRule
metadata: {name: customer}
spec:
  topics: [demo.customer, demo.transform.customer]
  rules:
    - record: com.mycompany.kafka.model.Customer
      field: creditCardNumber
      type: pattern-match
      regex: "^4[0-9]{12}(?:[0-9]{3})?$"
      action: report
    - record: com.mycompany.kafka.model.Customer
      field: firstName
      type: pattern-match
      regex: "^M.*$"
    - record: com.mycompany.kafka.model.Customer
      field: lastName
      type: proper-name-match
