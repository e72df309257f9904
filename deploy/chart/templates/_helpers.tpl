{{- define "fairlead.name" -}}
{{- if contains "fairlead" .Release.Name }}{{ .Release.Name }}{{ else }}{{ .Release.Name }}-fairlead{{ end -}}
{{- end }}

{{- define "fairlead.labels" -}}
app.kubernetes.io/name: fairlead
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "fairlead.metadata" -}}
name: {{ include "fairlead.name" . }}
labels:
  {{- include "fairlead.labels" . | nindent 2 }}
{{- end }}

{{- define "fairlead.config" -}}
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
{{ omit .Values.config "apiVersion" "kind" | toYaml }}
{{- end }}

{{/* The port of a bind address, or the given default if it has none. */}}
{{- define "fairlead.port" -}}
{{- $address := index . 0 | default "" }}
{{- if regexMatch "^([^:]*|\\[.*\\]):[0-9]+$" $address }}{{ regexFind "[0-9]+$" $address }}{{ else }}{{ index . 1 }}{{ end -}}
{{- end }}

{{/* Probes go to the node's address, unless the health server is bound to one address only. */}}
{{- define "fairlead.probeTarget" -}}
{{- $address := .Values.config.healthzBindAddress | default "" }}
{{- $host := regexReplaceAll "^(?:([^:]*)|\\[(.*)\\]):[0-9]+$" $address "${1}${2}" -}}
port: health
{{- if not (has $host (list "" "0.0.0.0" "::")) }}
host: {{ $host | quote }}
{{- end }}
{{- end }}

{{- define "fairlead.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- with .Values.resources }}
resources:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* What the init container and the proxy have in common. */}}
{{- define "fairlead.container" -}}
{{ include "fairlead.image" . }}
terminationMessagePolicy: FallbackToLogsOnError
args:
  - --config=/etc/fairlead/config.yaml
  - --hostname-override=$(NODE_NAME)
  {{- range .Values.extraArgs }}
  - {{ quote . }}
  {{- end }}
env:
  - name: NODE_NAME
    valueFrom:
      fieldRef:
        fieldPath: spec.nodeName
  {{- range $key := list "host" "port" }}
  - name: KUBERNETES_SERVICE_{{ upper $key }}
    {{- if $.Values.apiServer.configMap }}
    valueFrom:
      configMapKeyRef:
        name: {{ $.Values.apiServer.configMap }}
        key: {{ $key }}
    {{- else }}
    value: {{ get $.Values.apiServer $key | required (printf "set apiServer.%s to where nodes reach the API server (see `kubectl cluster-info`)" $key) | quote }}
    {{- end }}
  {{- end }}
  {{- with .Values.extraEnv }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
volumeMounts:
  # With subPath a running pod keeps its file, so a change reaches the nodes by a rollout and not all at once.
  - name: config
    mountPath: /etc/fairlead/config.yaml
    subPath: config.yaml
    readOnly: true
  - name: xtables-lock
    mountPath: /run/xtables.lock
  - name: lib-modules
    mountPath: /lib/modules
    readOnly: true
{{- end }}
