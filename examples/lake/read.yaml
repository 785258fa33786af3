# Holds no keyring: the operator gives it the keys and rules of its service account and purpose.
# The image must be the one that the operator was installed with.
apiVersion: batch/v1
kind: Job
metadata:
  name: read
  annotations: {topicveil.dev/inject: "true", topicveil.dev/purpose: analytics}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: cat
          image: topicveil:0.1.0
          args: [cat, --topic=visits, /lake]
          volumeMounts: [{name: lake, mountPath: /lake, readOnly: true}]
      volumes:
        - name: lake
          persistentVolumeClaim: {claimName: lake}
