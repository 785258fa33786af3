{{/*
A webhook fails closed, so its conditions must keep away whatever does not concern Topicveil: that is
admitted with the operator down. Those of the audit decide nothing, and give way. The operator fills
in caBundle.
*/}}
{{- define "topicveil.webhook" -}}
- name: {{ .name }}.topicveil.dev
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      name: topicveil
      namespace: {{ .root.Release.Namespace | quote }}
      path: /admission/{{ .hook }}
  failurePolicy: {{ eq .hook "audit" | ternary "Ignore" "Fail" }}
  sideEffects: NoneOnDryRun
  timeoutSeconds: {{ eq .hook "audit" | ternary 5 20 }}
{{- end }}

{{/*
AKS would otherwise take over each namespaceSelector. That fails a server-side apply, and lets any
namespace with the label `control-plane` out of Enforce.
*/}}
{{- define "topicveil.webhookMetadata" -}}
{{ include "topicveil.clusterMetadata" . }}
  annotations:
    admissions.enforcer/disabled: "true"
{{- end }}

{{/* AKS then no longer keeps its add-ons from the webhooks, and Enforce would refuse their pods. */}}
{{- define "topicveil.checkAksNamespaces" -}}
{{- if .Values.enforce.allNamespaces }}
{{- range (lookup "v1" "Namespace" "" "").items }}
{{- $isAks := eq (dig "labels" "kubernetes.azure.com/managedby" "" .metadata) "aks" }}
{{- if and $isAks (not (has .metadata.name ($.Values.enforce.exceptNamespaces | default list))) }}
{{- fail (printf "AKS manages the namespace %s, whose pods Enforce would refuse: add it to enforce.exceptNamespaces" .metadata.name) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/* One webhook for namespaces with the enforce label, and one for the rest. */}}
{{- define "topicveil.podWebhooks" -}}
{{- $enforce := .root.Values.enforce }}
{{- $exempt := $enforce.exemptServiceAccounts | default list | toJson }}
{{- range $scope, $operator := dict "labelled" "In" "unlabelled" "NotIn" }}
{{- $except := list $.root.Release.Namespace }}
{{- if eq $scope "unlabelled" }}
{{- $except = concat $except ($enforce.exceptNamespaces | default list) }}
{{- end }}
{{ include "topicveil.webhook" (merge (dict "name" (printf "%s.%s" $scope $.hook)) $) }}
  {{- if eq $.hook "inject" }}
  reinvocationPolicy: IfNeeded
  {{- end }}
  namespaceSelector:
    matchExpressions:
      - {key: topicveil.dev/enforce, operator: {{ $operator }}, values: ["true", "True", "TRUE"]}
  rules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: {{ $.operations }}}
    - {apiGroups: [""], apiVersions: [v1], resources: [pods/ephemeralcontainers], operations: [UPDATE]}
  matchConditions:
    - name: asks-or-is-enforced
      expression: >-
        oldObject == null && (
        object.metadata.?annotations[?'topicveil.dev/inject'].orValue('false').lowerAscii() != 'false'
        || object.metadata.?labels[?'topicveil.dev/inject'].orValue('false').lowerAscii() != 'false')
        {{- if or (eq $scope "labelled") $enforce.allNamespaces }}
        || !(request.namespace in {{ toJson $except }}
        || request.namespace + '/*' in {{ $exempt }}
        || request.namespace + '/' + object.spec.?serviceAccountName.orValue('default') in {{ $exempt }})
        {{- end }}
    - name: changes-what-runs
      expression: >-
        oldObject == null || object.spec != oldObject.spec
        || object.metadata.?labels[?'topicveil.dev/sidecar'].orValue('')
        != oldObject.metadata.?labels[?'topicveil.dev/sidecar'].orValue('')
{{- end }}
{{- end }}
