{{- define "mayfly.selector" -}}
app.kubernetes.io/name: mayfly
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "mayfly.labels" -}}
{{ include "mayfly.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "mayfly.tlsSecret" -}}
{{ .Values.tls.secretName | default (printf "%s-tls" .Release.Name) }}
{{- end }}

{{/* The ranges that no sandbox may reach, as a JSON array. */}}
{{- define "mayfly.closedRanges" -}}
{{- $ranges := .Values.clusterRanges }}
{{- if .Values.discoverRanges }}
  {{- range (lookup "v1" "Node" "" "").items }}
    {{- $ranges = concat $ranges (.spec.podCIDRs | default list) }}
    {{- range .status.addresses }}
      {{- if hasSuffix "IP" .type }}{{ $ranges = append $ranges .address }}{{ end }}
    {{- end }}
  {{- end }}
  {{- if .Capabilities.APIVersions.Has "networking.k8s.io/v1/ServiceCIDR" }}
    {{- range (lookup "networking.k8s.io/v1" "ServiceCIDR" "" "").items }}
      {{- $ranges = concat $ranges .spec.cidrs }}
    {{- end }}
  {{- end }}
  {{- range (lookup "discovery.k8s.io/v1" "EndpointSlice" "default" "kubernetes").endpoints }}
    {{- $ranges = concat $ranges .addresses }}
  {{- end }}
{{- end }}
{{- $ranges | uniq | sortAlpha | toJson }}
{{- end }}

{{/* The part of the configuration that takes effect only at a start, as JSON. */}}
{{- define "mayfly.fixedConfig" -}}
{{- $config := deepCopy .Values.pool }}
{{- $_ := set $config "drain_timeout" (printf "%ds" (int .Values.drainSeconds)) }}
{{- $_ := set $config (ternary "pause_on_stop" "wait_on_stop" .Values.persistence.enabled) true }}
{{- $_ := set $config "cluster" (dict
      "listen" "0.0.0.0:7071"
      "service" (printf "_peers._tcp.%s-peers" .Release.Name)
      "secret_file" "secret"
      "closed_ranges" (include "mayfly.closedRanges" . | fromJsonArray)
      "join_delay" (printf "%ds" (int .Values.joinSeconds))
      "leave_delay" "10s") }}
{{- toJson $config }}
{{- end }}
