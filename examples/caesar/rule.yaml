# A teaching example and no protection. In a cluster, first:
#   kubectl create configmap caesar --from-file=caesar.wat
apiVersion: topicveil.dev/v1alpha1
kind: PiiRule
metadata: {name: caesar}
spec:
  topics: [caesar.*]
  processors:
    - name: caesar
      sha256: 8b8a56dec499981550cb55662b5b278166a585ec71a5be6ffddbbfd3defbc480
      configMap: {name: caesar, key: caesar.wat}
      file: caesar.wat
