{{- if .Values.networkPolicy.enabled }}
{{- $closed := list "10.0.0.0/8" "100.64.0.0/10" "169.254.0.0/16" "172.16.0.0/12" "192.168.0.0/16" }}
{{- range include "mayfly.closedRanges" . | fromJsonArray }}
  {{- if not (contains ":" .) }}{{ $closed = append $closed (ternary . (printf "%s/32" .) (contains "/" .)) }}{{ end }}
{{- end }}
# A second wall. Each sandbox's proxy refuses these addresses by itself.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "mayfly.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "mayfly.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: api}]
      from: {{ toJson .Values.networkPolicy.clients }}
    - ports: [{port: peers}]
      from:
        - podSelector:
            matchLabels: {{- include "mayfly.selector" . | nindent 14 }}
  egress:
    - ports: [{port: 7071}]
      to:
        - podSelector:
            matchLabels: {{- include "mayfly.selector" . | nindent 14 }}
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - to:
        - ipBlock: {cidr: 0.0.0.0/0, except: {{ uniq $closed | toJson }}}
    {{- range .Values.networkPolicy.extraEgress }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
