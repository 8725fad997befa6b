{{- if and .Values.tls.enabled (not .Values.tls.secretName) }}
{{- $service := printf "%s.%s" .Release.Name .Release.Namespace }}
{{- $names := concat (list .Release.Name $service (printf "%s.svc" $service) (printf "%s.svc.cluster.local" $service) "localhost") .Values.tls.names }}
{{- $old := lookup "v1" "Secret" .Release.Namespace (include "mayfly.tlsSecret" .) }}
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: {{ include "mayfly.tlsSecret" . }}
  labels: {{- include "mayfly.labels" . | nindent 4 }}
  annotations:
    mayfly/names: {{ join "," $names | quote }}
data:
{{- if eq (dig "metadata" "annotations" "mayfly/names" "" $old) (join "," $names) }}
  {{- toYaml $old.data | nindent 2 }}
{{- else }}
  {{- $authority := genCA (printf "%s authority" $service) 3650 }}
  {{- $certificate := genSignedCert $service (list "127.0.0.1") $names 3650 $authority }}
  ca.crt: {{ b64enc $authority.Cert }}
  tls.crt: {{ b64enc $certificate.Cert }}
  tls.key: {{ b64enc $certificate.Key }}
{{- end }}
{{- end }}
