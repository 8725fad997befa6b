{{- $scheme := ternary "HTTPS" "HTTP" .Values.tls.enabled }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "mayfly.labels" . | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  serviceName: {{ .Release.Name }}-peers
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "mayfly.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "mayfly.labels" . | nindent 8 }}
      annotations:
        {{- merge (dict "mayfly/config" (include "mayfly.fixedConfig" . | sha256sum)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The rest is for writing changes back, or for pausing.
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 300 }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ merge (dict "kubernetes.io/arch" "amd64") .Values.nodeSelector | toJson }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "mayfly.selector" . | nindent 14 }}
      {{- if .Values.devices }}
      securityContext: {runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch}
      {{- end }}
      containers:
        - name: mayfly
          image: {{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --config=/etc/mayfly/serve.json
            - --listen=0.0.0.0:7070
            - --replica=$(POD_NAME)
            - --cluster-address=$(POD_IP)
            - --cluster-address=$(NODE_IP)
            - --cluster-address=$(KUBERNETES_SERVICE_HOST)
            {{- if not .Values.tls.enabled }}
            - --allow-plain-http
            {{- end }}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: NODE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - {name: MAYFLY_HOME, value: /var/lib/mayfly/home}
            - {name: MAYFLY_CACHE_DIR, value: /var/tmp/cache}
            - {name: MAYFLY_RUN_DIR, value: /var/tmp/run}
            {{- if .Values.registrySecret }}
            - {name: REGISTRY_AUTH_FILE, value: /etc/mayfly/.dockerconfigjson}
            {{- end }}
          ports:
            - {name: api, containerPort: 7070}
            - {name: peers, containerPort: 7071}
          # Until a VM has started, which builds the first template, both answer 503.
          startupProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}
            periodSeconds: 3
            timeoutSeconds: 10
            failureThreshold: 600
          readinessProbe:
            httpGet: {path: /readyz, port: api, scheme: {{ $scheme }}}
            periodSeconds: 3
            timeoutSeconds: 10
            failureThreshold: 5
          {{- $resources := deepCopy .Values.resources }}
          {{- $_ := merge $resources.limits .Values.devices }}
          resources: {{ toJson $resources }}
          securityContext:
            readOnlyRootFilesystem: true
            {{- if .Values.devices }}
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            # The default profiles forbid the user namespaces and mounts that each VM's jail is made of.
            seccompProfile: {type: Unconfined}
            appArmorProfile: {type: Unconfined}
            {{- else }}
            privileged: true
            {{- end }}
          volumeMounts:
            - {name: config, mountPath: /etc/mayfly, readOnly: true}
            - {name: state, mountPath: /var/lib/mayfly}
            - {name: scratch, mountPath: /var/tmp}
      volumes:
        - name: config
          projected:
            defaultMode: 0440
            sources:
              - secret: {name: {{ .Release.Name }}-config}
              {{- if .Values.tls.enabled }}
              - secret: {name: {{ include "mayfly.tlsSecret" . }}}
              {{- end }}
              {{- range compact (list .Values.tenantsSecret .Values.registrySecret) }}
              - secret: {name: {{ . }}}
              {{- end }}
        - {name: scratch, emptyDir: {}}
  {{- if not .Values.persistence.enabled }}
        - {name: state, emptyDir: {}}
  {{- else }}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.persistence.size }}}
  {{- end }}
