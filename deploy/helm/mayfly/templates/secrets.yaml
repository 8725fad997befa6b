{{- /* What is random is made once, and kept through upgrades. */}}
{{- $oldKey := (lookup "v1" "Secret" .Release.Namespace (printf "%s-key" .Release.Name)).data | default dict }}
{{- $old := (lookup "v1" "Secret" .Release.Namespace (printf "%s-config" .Release.Name)).data | default dict }}
{{- $key := get $oldKey "key" | b64dec | default (printf "e2b_%s" (randBytes 32 | sha256sum | trunc 40)) }}
{{- $metricsKey := get $old "metrics-key" | b64dec | default (randBytes 32 | sha256sum) }}
{{- $secret := get $old "secret" | b64dec | default (randBytes 32 | sha256sum) }}

{{- $gateway := dict "metrics_key" (printf "sha256:%s" (sha256sum $metricsKey)) }}
{{- if .Values.tls.enabled }}
  {{- $gateway = merge $gateway (dict "certificate" "tls.crt" "private_key" "tls.key") }}
{{- end }}
{{- $tenant := merge (dict "name" "default" "keys" (list (printf "sha256:%s" (sha256sum $key)))) .Values.defaultTenant }}
{{- $config := merge (dict "gateway" $gateway "tenants" (list $tenant)) (include "mayfly.fixedConfig" . | fromJson) }}
{{- if .Values.tenantsSecret }}
  {{- $_ := set $config "tenants_file" "tenants.json" }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}-key
  labels: {{- include "mayfly.labels" . | nindent 4 }}
data:
  key: {{ b64enc $key }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}-config
  labels: {{- include "mayfly.labels" . | nindent 4 }}
data:
  serve.json: {{ toJson $config | b64enc }}
  secret: {{ b64enc $secret }}
  metrics-key: {{ b64enc $metricsKey }}
