{{- with .Values.telemetry.podMonitor }}
{{- if .enabled }}
{{- $selectors := dict
  "operator" (dict "matchLabels" (include "topicveil.selector" $ | fromYaml))
  "sidecar" (dict "matchExpressions" (list (dict "key" "topicveil.dev/sidecar" "operator" "Exists")))
  "monitor" (dict "matchExpressions" (list (dict "key" "topicveil.dev/monitor" "operator" "Exists"))) }}
{{- if ($.Values.dataService).enabled }}
{{- $_ := set $selectors "service" (dict "matchLabels" (include "topicveil.serviceSelector" $ | fromYaml)) }}
{{- end }}
{{- range $process, $selector := $selectors }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: topicveil-{{ $process }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- merge (include "topicveil.labels" $ | fromYaml) $.Values.telemetry.podMonitor.labels | toYaml | nindent 4 }}
spec:
  namespaceSelector: {any: true}
  selector:
    {{- toYaml $selector | nindent 4 }}
  podMetricsEndpoints:
    - port: topicveil-admin
{{- end }}
{{- end }}
{{- end }}
{{- if .Values.telemetry.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "topicveil.metadata" . }}
    {{- with .Values.telemetry.alerts.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.telemetry.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: topicveil-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (include "topicveil.labels" . | fromYaml) .Values.telemetry.dashboard.labels | toYaml | nindent 4 }}
data:
  topicveil.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
