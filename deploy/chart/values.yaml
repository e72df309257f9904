image:
  # Where you pushed the image that the Dockerfile builds.
  repository: fairlead
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# How nodes reach the API server. The `kubernetes` Service will not do: it works only once a proxy is running.
apiServer:
  host: ""
  port: 6443
  # In place of the two above: a ConfigMap in the release's namespace with the keys `host` and `port`.
  configMap: ""

# Any field of a KubeProxyConfiguration.
config:
  mode: nftables
  # The pods' address range, or one for each family with a comma between. Without it, pods count as outside clients.
  clusterCIDR: ""
  healthzBindAddress: 0.0.0.0:10256
  metricsBindAddress: 127.0.0.1:10249
  # What the kubelet gives a node-critical pod. Going lower needs the SYS_RESOURCE capability.
  oomScoreAdj: -997

# Flags that have no field, such as --service-metrics.
extraArgs: []
extraEnv: []

# Remove the rules from every node instead of running the proxy: the step before going back to kube-proxy.
cleanup: false

# For the proxy. Only the init container, which sets the sysctls, is privileged.
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  seccompProfile:
    type: RuntimeDefault
  capabilities:
    drop: [ALL]
    # NET_RAW is for the iptables programs alone.
    add: [NET_ADMIN, NET_RAW]

# No limits: a proxy that is throttled or killed leaves its node with stale rules.
resources:
  requests:
    cpu: 100m
    memory: 128Mi

updateStrategy:
  type: RollingUpdate
  rollingUpdate:
    maxUnavailable: 10%
priorityClassName: system-node-critical
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
affinity: {}
podLabels: {}
podAnnotations: {}
