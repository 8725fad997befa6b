apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "mayfly.labels" . | nindent 4 }}
  annotations: {{- toYaml .Values.service.annotations | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "mayfly.selector" . | nindent 4 }}
  ports:
    - {name: api, port: 7070, targetPort: api}
---
# The replicas find each other here. One that is draining is not ready, but still has sandboxes.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-peers
  labels: {{- include "mayfly.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "mayfly.selector" . | nindent 4 }}
  ports:
    - {name: peers, port: 7071, targetPort: peers}
