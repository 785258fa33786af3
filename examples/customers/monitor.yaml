apiVersion: topicveil.dev/v1alpha1
kind: TopicMonitor
metadata: {name: demo}
spec:
  topics: [demo.customer, demo.transform.customer]
  violationsTopic: demo.data.violation.monitor
