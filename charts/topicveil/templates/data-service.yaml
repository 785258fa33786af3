{{- /* `helm upgrade --reuse-values` brings no defaults for values that are new. */}}
{{- if (.Values.dataService).enabled }}
{{- $service := .Values.dataService }}
{{- $connections := list ($service.connection | default "default") }}
{{- range $service.sources }}
{{- $connections = append $connections (.connection | default (first $connections)) }}
{{- end }}
# It has no role: all that it gets, it gets from the operator with a caller's token.
apiVersion: v1
kind: ServiceAccount
{{ include "topicveil.serviceMetadata" (list . "") }}
  {{- with ($service.serviceAccount).annotations }}
  annotations: {{ toJson . }}
  {{- end }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: ConfigMap
{{ include "topicveil.serviceMetadata" (list . "") }}
data:
  sources.yaml: {{ dict "sources" $service.sources | toPrettyJson | quote }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "topicveil.serviceMetadata" (list . "") }}
spec:
  replicas: {{ hasKey $service "replicas" | ternary $service.replicas 2 }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "topicveil.serviceSelector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "topicveil.serviceSelector" . | fromYaml) ($service.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with $service.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: topicveil-service
      enableServiceLinks: false
      # The pause before it stops, the wait for streams, and the last of the audit.
      terminationGracePeriodSeconds: 45
      securityContext:
        {{- merge (dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault")) ($service.podSecurityContext | default dict) | toYaml | nindent 8 }}
      nodeSelector:
        {{- merge (dict "kubernetes.io/os" "linux") ($service.nodeSelector | default dict) | toYaml | nindent 8 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "topicveil.serviceSelector" . | nindent 14 }}
      {{- range $name, $value := pick $service "priorityClassName" "tolerations" "affinity" }}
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
        - name: service
          image: {{ include "topicveil.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --sources=/etc/topicveil/sources/sources.yaml
            - --listen=[::]:8443
            - --admin=[::]:15093
            - --certificate=/etc/topicveil/tls
            - --split-secret=/etc/topicveil/signing/secret
            {{- if $service.credentialsSecret }}
            - --credentials=/etc/topicveil/kafka
            {{- end }}
            {{- range $service.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: TOPICVEIL_OPERATOR
              value: https://topicveil.{{ .Release.Namespace }}.svc
            - name: TOPICVEIL_OPERATOR_CA
              valueFrom: {secretKeyRef: {name: topicveil-authority, key: ca.crt}}
            - name: TOPICVEIL_CONNECTIONS
              value: {{ uniq $connections | join "," | quote }}
            - name: TOPICVEIL_LOG
              value: {{ $service.logLevel | default "info" }}
            {{- with .Values.telemetry.otlpEndpoint }}
            - name: OTEL_EXPORTER_OTLP_ENDPOINT
              value: {{ quote . }}
            {{- end }}
            {{- range $service.env }}
            - {{ toJson . }}
            {{- end }}
          {{- with $service.envFrom }}
          envFrom: {{ toJson . }}
          {{- end }}
          ports:
            - {name: https, containerPort: 8443}
            - {name: topicveil-admin, containerPort: 15093}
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
          lifecycle:
            # Time for every node to stop sending it new connections.
            preStop: {sleep: {seconds: 5}}
          resources: {{ $service.resources | default dict | toJson }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: topicveil-token, mountPath: /var/run/topicveil/token, readOnly: true}
            - {name: topicveil-sources, mountPath: /etc/topicveil/sources, readOnly: true}
            - {name: topicveil-tls, mountPath: /etc/topicveil/tls, readOnly: true}
            - {name: topicveil-signing, mountPath: /etc/topicveil/signing, readOnly: true}
            - {name: topicveil-tmp, mountPath: /tmp}
            {{- if $service.credentialsSecret }}
            - {name: topicveil-kafka, mountPath: /etc/topicveil/kafka, readOnly: true}
            {{- end }}
            {{- range $service.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: topicveil-token
          projected:
            sources:
              - serviceAccountToken: {audience: topicveil.dev, path: token, expirationSeconds: 3600}
        - name: topicveil-sources
          configMap: {name: topicveil-service}
        - name: topicveil-tls
          secret:
            secretName: {{ ($service.tls).secret | default "topicveil-service-tls" | quote }}
            items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
        - name: topicveil-signing
          secret:
            secretName: {{ $service.signingSecret | default "topicveil-service-signing" | quote }}
            items: [{key: secret, path: secret}]
        - name: topicveil-tmp
          emptyDir: {}
        {{- with $service.credentialsSecret }}
        - name: topicveil-kafka
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- range $service.volumes }}
        - {{ toJson . }}
        {{- end }}
---
apiVersion: v1
kind: Service
{{ include "topicveil.serviceMetadata" (list . "") }}
  {{- with ($service.service).annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ ($service.service).type | default "ClusterIP" }}
  ipFamilyPolicy: PreferDualStack
  selector:
    {{- include "topicveil.serviceSelector" . | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "topicveil.serviceMetadata" (list . "") }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "topicveil.serviceSelector" . | nindent 6 }}
{{- with $service.allowFrom }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "topicveil.serviceMetadata" (list $ "") }}
spec:
  podSelector:
    matchLabels:
      {{- include "topicveil.serviceSelector" $ | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8443}]
      from: {{ toJson . }}
    - ports: [{port: 15093}]
{{- end }}
{{- end }}
