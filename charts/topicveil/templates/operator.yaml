{{- $operator := .Values.operator }}
{{- /* `helm upgrade --reuse-values` brings no defaults for values that are new. */}}
{{- $port := $operator.port | default 8443 | int }}
{{- $adminPort := $operator.adminPort | default 15093 | int }}
{{- $injection := merge (dict "enforce" .Values.enforce) .Values.sidecar }}
{{- with .Values.defaultConnection }}
{{- $_ := set $injection "defaultConnection" . }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
{{ include "topicveil.metadata" . }}
    app.kubernetes.io/component: operator
spec:
  replicas: {{ $operator.replicas }}
  strategy:
    {{- if $operator.hostNetwork }}
    # A new replica may need the ports that an old one holds.
    rollingUpdate: {maxUnavailable: 1, maxSurge: 1}
    {{- else }}
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- end }}
  selector:
    matchLabels:
      {{- include "topicveil.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "topicveil.selector" . | fromYaml) $operator.podLabels | toYaml | nindent 8 }}
      {{- with $operator.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: topicveil
      enableServiceLinks: false
      {{- if $operator.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      nodeSelector:
        {{- merge (dict "kubernetes.io/os" "linux") $operator.nodeSelector | toYaml | nindent 8 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "topicveil.selector" . | nindent 14 }}
      {{- range $name, $value := pick $operator "priorityClassName" "tolerations" "affinity" }}
      {{- with $value }}
      {{ $name }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      containers:
        - name: operator
          image: {{ include "topicveil.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - operator
            - --name=topicveil
            - {{ printf "--image=%s" (include "topicveil.image" .) | quote }}
            - --image-pull-policy={{ .Values.image.pullPolicy }}
            {{- if (.Values.dataService).enabled }}
            - --data-service-account=topicveil-service
            {{- end }}
            {{- if ne $port 8443 }}
            - --listen=[::]:{{ $port }}
            {{- end }}
            {{- if ne $adminPort 15093 }}
            - --admin-port={{ $adminPort }}
            {{- end }}
            {{- range .Values.image.pullSecrets }}
            - {{ printf "--image-pull-secret=%s" . | quote }}
            {{- end }}
          env:
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_UID
              valueFrom: {fieldRef: {fieldPath: metadata.uid}}
            - name: TOPICVEIL_LOG
              value: {{ $operator.logLevel }}
            - name: TOPICVEIL_INJECTION
              value: {{ toJson $injection | quote }}
            {{- with .Values.telemetry.otlpEndpoint }}
            - name: OTEL_EXPORTER_OTLP_ENDPOINT
              value: {{ quote . }}
            {{- end }}
            {{- with $operator.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: https, containerPort: {{ $port }}}
            - {name: topicveil-admin, containerPort: {{ $adminPort }}}
          startupProbe:
            httpGet: {path: /ready, port: topicveil-admin}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /ready, port: topicveil-admin}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /live, port: topicveil-admin}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            {{- toYaml $operator.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: vault-token, mountPath: /var/run/topicveil/vault, readOnly: true}
            {{- range $operator.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
        {{- range $operator.extraContainers }}
        - {{ toJson . }}
        {{- end }}
      volumes:
        - name: vault-token
          projected:
            sources:
              - serviceAccountToken: {audience: vault, path: token, expirationSeconds: 3600}
        {{- range $operator.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
---
apiVersion: v1
kind: Service
{{ include "topicveil.metadata" . }}
spec:
  ipFamilyPolicy: PreferDualStack
  selector:
    {{- include "topicveil.selector" . | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "topicveil.metadata" . }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "topicveil.selector" . | nindent 6 }}
