# Lists, in its status, the fields that hold PII and that no rule protects.
apiVersion: topicveil.dev/v1alpha1
kind: TopicMonitor
metadata: {name: discover}
spec:
  topics: [demo.support]
  discover: true
