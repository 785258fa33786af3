# Three ordinary applications. Nothing here mentions Topicveil.
apiVersion: v1
kind: ServiceAccount
metadata: {name: producer}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: producer}
spec:
  selector:
    matchLabels: {app: producer}
  template:
    metadata:
      labels: {app: producer}
    spec:
      serviceAccountName: producer
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: app
          image: lab.local/customers:1
          args: [-cp, /app/*, com.mycompany.kafka.CustomerProducer]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: streams}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: streams}
spec:
  selector:
    matchLabels: {app: streams}
  template:
    metadata:
      labels: {app: streams}
    spec:
      serviceAccountName: streams
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: app
          image: lab.local/customers:1
          args: [-cp, /app/*, com.mycompany.kafka.CustomerCopier]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: consumer}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: consumer}
spec:
  selector:
    matchLabels: {app: consumer}
  template:
    metadata:
      labels: {app: consumer}
    spec:
      serviceAccountName: consumer
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: app
          image: lab.local/customers:1
          args: [-cp, /app/*, com.mycompany.kafka.CustomerConsumer]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
