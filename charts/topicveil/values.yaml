# One image serves the operator, the sidecars and the monitors.
image:
  repository: topicveil
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets. Each must also exist in every namespace that has sidecars or monitors.
  pullSecrets: []

# The spec of the KafkaConnection named `default`, such as {bootstrap: [kafka.kafka.svc:9092]}.
# Empty: apply one yourself.
defaultConnection: {}

# Enforce injects every pod and refuses ways round the sidecar. The namespace label
# topicveil.dev/enforce=true turns it on for one namespace, whatever is set here.
enforce:
  allNamespaces: false
  # Left out of allNamespaces, as is the release's own namespace.
  exceptNamespaces: [kube-system, kube-public, kube-node-lease]
  # namespace/name or namespace/*, such as the brokers' own.
  exemptServiceAccounts: []

sidecar:
  # redirect or loopback, for pods where neither they nor their namespace decide.
  capture: redirect
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {cpu: "1", memory: 256Mi}

# The operator's, which is named `topicveil`.
serviceAccount:
  # Such as eks.amazonaws.com/role-arn.
  annotations: {}

operator:
  replicas: 2
  # Where the API server cannot reach pods' addresses, as on EKS with an overlay network. Each
  # replica then needs a node of its own, with `port` and `adminPort` free.
  hostNetwork: false
  port: 8443
  adminPort: 15093
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}
  # error, warn, info or debug.
  logLevel: info
  # More environment variables, as in a container's `env`. Those named OTEL_* are passed on to
  # sidecars and monitors, except headers, client keys and the service name.
  env: []
  podAnnotations: {}
  podLabels: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  # As in a pod's spec, for a KMS plugin and its socket. The mounts are the operator's own.
  extraContainers: []
  extraVolumes: []
  extraVolumeMounts: []

telemetry:
  # An OTLP/HTTP collector for traces, such as http://collector.observability.svc:4318.
  otlpEndpoint: ""
  # These two need the Prometheus Operator. `labels` are what your Prometheus selects by.
  podMonitor:
    enabled: false
    labels: {}
  alerts:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's dashboard loader.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
