apiVersion: v1
kind: ServiceAccount
{{ include "topicveil.metadata" . }}
  {{- with (.Values.serviceAccount).annotations }}
  annotations: {{ toJson . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "topicveil.clusterMetadata" . }}
rules:
  - apiGroups: [topicveil.dev]
    resources: [accesspolicies, clusterpiirules, encryptionkeys, kafkaconnections, piirules, topicmonitors]
    verbs: [get, list, watch]
  - apiGroups: [topicveil.dev]
    resources:
      - accesspolicies/status
      - clusterpiirules/status
      - encryptionkeys/status
      - kafkaconnections/status
      - piirules/status
      - topicmonitors/status
    verbs: [patch]
  # Whether a resource was deleted, or went away with its definition.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - accesspolicies.topicveil.dev
      - clusterpiirules.topicveil.dev
      - encryptionkeys.topicveil.dev
      - kafkaconnections.topicveil.dev
      - piirules.topicveil.dev
      - topicmonitors.topicveil.dev
    verbs: [get]
  # The key named `default`.
  - apiGroups: [topicveil.dev]
    resources: [encryptionkeys]
    verbs: [create]
  {{- if .Values.defaultConnection }}
  - apiGroups: [topicveil.dev]
    resources: [kafkaconnections]
    resourceNames: [default]
    verbs: [create, patch]
  {{- end }}
  # Each TopicMonitor owns a Deployment.
  - apiGroups: [topicveil.dev]
    resources: [topicmonitors/finalizers]
    verbs: [update]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, create, update]
  # Who is calling, and which rules are theirs.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  # Their labels, for `when`.
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [list, watch]
  # Processors' modules.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get]
  # Who sends a `topicveil subjects` command.
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [get]
  # Whether they may, and whether a TopicMonitor's author may read the Secret it names.
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  # caBundle.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [topicveil]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "topicveil.clusterMetadata" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: topicveil}
subjects:
  - {kind: ServiceAccount, name: topicveil, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "topicveil.metadata" . }}
rules:
  # Key material is never changed. It is deleted once it has been rewrapped or destroyed.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [topicveil-authority]
    verbs: [update]
  # Each replica's status, and a copy of each resource.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "topicveil.metadata" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: topicveil}
subjects:
  - {kind: ServiceAccount, name: topicveil, namespace: {{ .Release.Namespace | quote }}}
{{- range $role, $verbs := dict "view" "get, list, watch" "edit" "create, update, patch, delete, deletecollection" }}
---
# Whoever may {{ $role }} a namespace may {{ $role }} its rules and monitors.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: topicveil-{{ $role }}
  labels:
    {{- include "topicveil.labels" $ | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
  - apiGroups: [topicveil.dev]
    resources: [piirules, topicmonitors, topicmonitors/scale]
    verbs: [{{ $verbs }}]
{{- end }}
{{- range $verb := list "erase" "export" }}
---
# All that `topicveil subjects {{ $verb }}` needs. No built-in role but cluster-admin has the first.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: topicveil-subjects-{{ $verb }}
  labels:
    {{- include "topicveil.labels" $ | nindent 4 }}
rules:
  - apiGroups: [topicveil.dev]
    resources: [encryptionkeys/subjects]
    verbs: [{{ $verb }}]
  # To find the operator, to reach it, and to tell it who is asking.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [topicveil]
    verbs: [get]
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames: ["https:topicveil:443"]
    verbs: [create]
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [create]
{{- end }}
