{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Release.Name }}
  labels: {{- merge (include "mayfly.labels" . | fromYaml) .Values.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "mayfly.selector" . | nindent 6 }}
  endpoints:
    - port: api
      authorization:
        credentials: {name: {{ .Release.Name }}-config, key: metrics-key}
      {{- if .Values.tls.enabled }}
      scheme: https
      tlsConfig:
        serverName: {{ .Release.Name }}.{{ .Release.Namespace }}.svc
        ca:
          secret: {name: {{ include "mayfly.tlsSecret" . }}, key: ca.crt}
      {{- end }}
{{- end }}
