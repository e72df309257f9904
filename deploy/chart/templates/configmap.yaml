apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "fairlead.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace }}
data:
  config.yaml: |
    {{- include "fairlead.config" . | nindent 4 }}
