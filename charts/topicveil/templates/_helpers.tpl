{{/* Names do not vary with the release: a cluster has one Topicveil, as it has one set of CRDs. */}}

{{- define "topicveil.labels" -}}
app.kubernetes.io/name: topicveil
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "topicveil.selector" -}}
app.kubernetes.io/name: topicveil
app.kubernetes.io/component: operator
{{- end }}

{{- define "topicveil.clusterMetadata" -}}
metadata:
  name: topicveil
  labels:
    {{- include "topicveil.labels" . | nindent 4 }}
{{- end }}

{{/* Ends inside `labels`, so that more can follow. */}}
{{- define "topicveil.metadata" -}}
metadata:
  name: topicveil
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "topicveil.labels" . | nindent 4 }}
{{- end }}

{{- define "topicveil.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "topicveil.serviceSelector" -}}
app.kubernetes.io/name: topicveil
app.kubernetes.io/component: data-service
{{- end }}

{{/* Takes the root, and what follows `topicveil-service` in the name. */}}
{{- define "topicveil.serviceMetadata" -}}
metadata:
  name: topicveil-service{{ last . }}
  namespace: {{ (first .).Release.Namespace | quote }}
  labels:
    {{- include "topicveil.labels" (first .) | nindent 4 }}
    app.kubernetes.io/component: data-service
{{- end }}
