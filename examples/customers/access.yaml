# Only the consumer may decrypt. The Streams application copies ciphertext.
apiVersion: topicveil.dev/v1alpha1
kind: AccessPolicy
metadata: {name: demo}
spec:
  topics: [demo.customer, demo.transform.customer]
  grants:
    - {serviceAccounts: [demo/consumer], keys: [default]}
