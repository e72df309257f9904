apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "fairlead.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace }}
spec:
  selector:
    matchLabels:
      {{- include "fairlead.labels" . | nindent 6 }}
  updateStrategy:
    {{- if .Values.cleanup }}
    # All nodes at once, since none has Services from its clean-up until kube-proxy starts.
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 100%
    {{- else }}
    {{- toYaml .Values.updateStrategy | nindent 4 }}
    {{- end }}
  template:
    metadata:
      labels:
        {{- include "fairlead.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        checksum/config: {{ include "fairlead.config" . | sha256sum }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      hostNetwork: true
      enableServiceLinks: false
      serviceAccountName: {{ include "fairlead.name" . }}
      {{- range $key := list "priorityClassName" "nodeSelector" "tolerations" "affinity" "imagePullSecrets" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      initContainers:
        - name: {{ ternary "cleanup" "init" .Values.cleanup }}
          command: [fairlead, {{ ternary "--cleanup" "--init-only" .Values.cleanup }}]
          securityContext:
            privileged: true
          {{- include "fairlead.container" . | nindent 10 }}
      {{- if .Values.cleanup }}
      terminationGracePeriodSeconds: 1
      containers:
        # The pod turns ready once its node is clean.
        - name: done
          command: [sleep, infinity]
          {{- include "fairlead.image" . | nindent 10 }}
      {{- else }}
      containers:
        - name: fairlead
          command: [fairlead]
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          {{- include "fairlead.container" . | nindent 10 }}
          ports:
            - name: health
              containerPort: {{ include "fairlead.port" (list .Values.config.healthzBindAddress 10256) }}
            - name: metrics
              containerPort: {{ include "fairlead.port" (list .Values.config.metricsBindAddress 10249) }}
          livenessProbe:
            httpGet:
              path: /livez
              {{- include "fairlead.probeTarget" . | nindent 14 }}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /healthz
              {{- include "fairlead.probeTarget" . | nindent 14 }}
            timeoutSeconds: 5
      {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ include "fairlead.name" . }}
        - name: xtables-lock
          hostPath:
            path: /run/xtables.lock
            type: FileOrCreate
        - name: lib-modules
          hostPath:
            path: /lib/modules
