# One image serves the operator, the sidecars, the monitors and the data service.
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

# `topicveil serve`, through which people and jobs read protected data while holding no key.
dataService:
  enabled: false
  replicas: 2
  # Such as {name: hr/employees, path: /data/employees, namespace: hr} or {topic: "hr.*", namespace: hr}.
  # The rules that cover a source's `namespace` hold for all who use it.
  sources: []
  # As in a pod's spec, for folders.
  volumes: []
  volumeMounts: []
  # As in a container's spec, for buckets' credentials.
  env: []
  envFrom: []
  # The KafkaConnection whose audit topic records reads, and whose topics are served unless a source
  # names another.
  connection: default
  # A Secret with the service's own Kafka login, for topics.
  credentialsSecret: ""
  # A Secret whose `secret`, of 32 bytes or more, signs splits. Empty: the chart makes one.
  signingSecret: ""
  tls:
    # A Secret with tls.crt and tls.key. Empty: the chart makes one, and puts its authority in the
    # ConfigMap topicveil-service-ca.
    secret: ""
    # More DNS names for the certificate that the chart makes.
    names: []
  service:
    type: ClusterIP
    annotations: {}
  # As in a NetworkPolicy's `from`. Empty: there is no NetworkPolicy.
  allowFrom: []
  # That of the service, which is named `topicveil-service`.
  serviceAccount:
    annotations: {}
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}
  # More flags of `topicveil serve`, such as --max-streams=8.
  extraArgs: []
  logLevel: info
  # Such as fsGroup, to read and write a volume.
  podSecurityContext: {}
  podAnnotations: {}
  podLabels: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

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
