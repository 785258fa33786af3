{{- include "topicveil.checkAksNamespaces" . -}}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
{{ include "topicveil.webhookMetadata" . }}
webhooks:
  {{- include "topicveil.podWebhooks" (dict "root" . "hook" "inject" "operations" "[CREATE]") | trim | nindent 2 }}
  {{- include "topicveil.webhook" (dict "root" . "hook" "workloads" "name" "workloads") | nindent 2 }}
    rules:
      - apiGroups: [apps]
        apiVersions: [v1]
        resources: [deployments, statefulsets, daemonsets]
        operations: [CREATE, UPDATE]
      - apiGroups: [batch]
        apiVersions: [v1]
        resources: [jobs, cronjobs]
        operations: [CREATE, UPDATE]
    matchConditions:
      - name: has-or-had-our-annotations
        expression: >-
          object.metadata.?annotations.orValue({}).exists(name, name.startsWith('topicveil.dev/'))
          || object.metadata.?labels[?'topicveil.dev/inject'].hasValue()
          || oldObject != null
          && oldObject.metadata.?annotations.orValue({}).exists(name, name.startsWith('topicveil.dev/'))
      - name: changes-them-or-the-spec
        expression: >-
          oldObject == null || object.spec != oldObject.spec
          || object.metadata.?annotations.orValue({}) != oldObject.metadata.?annotations.orValue({})
          || object.metadata.?labels.orValue({}) != oldObject.metadata.?labels.orValue({})
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
{{ include "topicveil.webhookMetadata" . }}
webhooks:
  {{- include "topicveil.podWebhooks" (dict "root" . "hook" "pods" "operations" "[CREATE, UPDATE]") | trim | nindent 2 }}
  {{- include "topicveil.webhook" (dict "root" . "hook" "resources" "name" "resources") | nindent 2 }}
    rules:
      - apiGroups: [topicveil.dev]
        apiVersions: [v1alpha1]
        resources: [accesspolicies, clusterpiirules, encryptionkeys, kafkaconnections, piirules, topicmonitors]
        operations: [CREATE, UPDATE]
    matchConditions:
      - name: changes-the-spec
        expression: oldObject == null || object.spec != oldObject.spec
      - name: not-the-operators-default-key
        expression: >-
          request.kind.kind != 'EncryptionKey'
          || request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:topicveil'
  {{- include "topicveil.webhook" (dict "root" . "hook" "audit" "name" "resources.audit") | nindent 2 }}
    rules:
      - apiGroups: [topicveil.dev]
        apiVersions: [v1alpha1]
        resources: [accesspolicies, clusterpiirules, encryptionkeys, kafkaconnections, piirules, topicmonitors]
        operations: [CREATE, UPDATE, DELETE]
      - apiGroups: [apiextensions.k8s.io]
        apiVersions: [v1]
        resources: [customresourcedefinitions]
        operations: [DELETE]
    matchConditions:
      - name: is-ours
        expression: >-
          request.resource.group == 'topicveil.dev' || oldObject.spec.group == 'topicveil.dev'
      - name: changes-the-spec-or-a-key
        expression: >-
          object == null || oldObject == null || object.spec != oldObject.spec
          || request.kind.kind == 'EncryptionKey'
  {{- range $name, $target := dict "generations" (list "secrets" "[CREATE, DELETE]" "{key: topicveil.dev/generation, operator: Exists}") "copies" (list "configmaps" "[DELETE]" "{key: topicveil.dev/copy, operator: In, values: [lost]}") }}
  {{- include "topicveil.webhook" (dict "root" $ "hook" "audit" "name" (printf "%s.audit" $name)) | nindent 2 }}
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ $.Release.Namespace | quote }}}
    objectSelector:
      matchExpressions:
        - {{ index $target 2 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [{{ index $target 0 }}], operations: {{ index $target 1 }}}
    matchConditions:
      - name: not-the-operators-own
        expression: >-
          request.userInfo.username != 'system:serviceaccount:{{ $.Release.Namespace }}:topicveil'
  {{- end }}
