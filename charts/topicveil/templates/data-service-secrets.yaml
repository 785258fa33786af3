{{- /* Each is made once, and looked up from then on. Where Helm cannot look, name your own. */}}
{{- if (.Values.dataService).enabled }}
{{- $service := .Values.dataService }}
{{- $namespace := .Release.Namespace }}
{{- if not $service.signingSecret }}
{{- $stored := lookup "v1" "Secret" $namespace "topicveil-service-signing" }}
---
apiVersion: v1
kind: Secret
{{ include "topicveil.serviceMetadata" (list . "-signing") }}
data:
  secret: {{ dig "data" "secret" (randBytes 48 | b64enc) $stored | quote }}
{{- end }}
{{- if not ($service.tls).secret }}
{{- $stored := lookup "v1" "Secret" $namespace "topicveil-service-tls" }}
{{- $data := dig "data" dict $stored }}
{{- $host := printf "topicveil-service.%s.svc" $namespace }}
{{- /* localhost is for `kubectl port-forward`. */}}
{{- $names := concat (list $host (printf "%s.cluster.local" $host) "localhost") (($service.tls).names | default list) }}
{{- /* An upgrade in another year, or with other names, signs a new certificate under the same authority. */}}
{{- $issued := printf "%s %s" (dateInZone "2006" now "UTC") (join "," $names) }}
{{- if ne $issued (dig "metadata" "annotations" "topicveil.dev/issued" "" $stored) }}
{{- $authority := "" }}
{{- if hasKey $data "ca.key" }}
{{- $authority = buildCustomCert (get $data "ca.crt") (get $data "ca.key") }}
{{- else }}
{{- $authority = genCA "Topicveil data service" 7300 }}
{{- end }}
{{- $leaf := genSignedCert "topicveil-service" (list "127.0.0.1" "::1") $names 825 $authority }}
{{- $data = dict "ca.crt" (b64enc $authority.Cert) "ca.key" (b64enc $authority.Key) "tls.crt" (b64enc $leaf.Cert) "tls.key" (b64enc $leaf.Key) }}
{{- end }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
{{ include "topicveil.serviceMetadata" (list . "-tls") }}
  annotations:
    topicveil.dev/issued: {{ quote $issued }}
data: {{ toJson $data }}
---
apiVersion: v1
kind: ConfigMap
{{ include "topicveil.serviceMetadata" (list . "-ca") }}
data:
  ca.crt: {{ get $data "ca.crt" | b64dec | quote }}
---
# Whoever can log in may read the authority's certificate, and nothing else here.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "topicveil.serviceMetadata" (list . "-ca") }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [topicveil-service-ca], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "topicveil.serviceMetadata" (list . "-ca") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: topicveil-service-ca}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
{{- end }}
{{- end }}
