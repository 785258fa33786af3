# Each night, deletes exports older than 400 days and empties the `ip` field of those over 30.
apiVersion: batch/v1
kind: CronJob
metadata: {name: purge}
spec:
  schedule: "17 3 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: Never
          initContainers:
            - name: files
              image: topicveil:0.1.0
              args: [purge, --older-than=400d, /lake]
              volumeMounts: [{name: lake, mountPath: /lake}]
          containers:
            - name: fields
              image: topicveil:0.1.0
              args: [purge, --older-than=30d, --field=ip, /lake]
              volumeMounts: [{name: lake, mountPath: /lake}]
          volumes:
            - name: lake
              persistentVolumeClaim: {claimName: lake}
