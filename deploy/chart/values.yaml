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
  # Empty means that each node keeps the mode that it ran, under kube-proxy too. A new cluster gets nftables.
  mode: ""
  # The pods' address range, or one for each family with a comma between. Empty means that the proxy finds them.
  clusterCIDR: ""
  healthzBindAddress: 0.0.0.0:10256
  metricsBindAddress: 127.0.0.1:10249
  # What the kubelet gives a node-critical pod. Going lower needs the SYS_RESOURCE capability.
  oomScoreAdj: -997

# Addresses for Services of type LoadBalancer. Off until it has addresses, or a namespace with MetalLB's resources.
loadBalancer:
  # Free addresses of the nodes' subnet: CIDRs, ranges as first-last, or single ones.
  addresses: []
  metalLB:
    # Follow MetalLB's resources in this namespace, which must exist.
    namespace: ""
    # Run BIRD on every node. The proxies may then read that namespace's Secrets, and each write its own BGPNodeStatus.
    bgp: false
    # Add those of the six CRDs that the cluster lacks. The chart never changes or removes one.
    installCRDs: false
  # Serve only this loadBalancerClass. Empty means only Services that have none.
  class: ""
  # Announce also from nodes labelled node.kubernetes.io/exclude-from-external-load-balancers, as a one-node cluster needs.
  ignoreExcludeLabel: false
  # Empty means two replicas, with small requests and the proxy's node selector.
  allocator: {}
  #  replicas: 2
  #  resources: {}
  #  nodeSelector: {}
  #  tolerations: []
# Send no new connections to pods on a node that has stopped answering pings.
avoidDeadNodes: false

# Flags that have no field, such as --service-metrics.
extraArgs: []
extraEnv: []

# Going back: in place of the proxy, wait until kube-proxy has written its rules, and then remove ours.
handBack: false
# In place of the proxy, remove the rules from every node at once. Services stop working.
cleanup: false

# For the Prometheus Operator. It opens the metrics port on all addresses, if that would be on loopback alone.
podMonitor:
  enabled: false
  # What your Prometheus selects PodMonitors by.
  labels: {}
  interval: ""

# For the proxy. Only the init container, which sets the sysctls and loads kernel modules, is privileged.
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  seccompProfile:
    type: RuntimeDefault
  capabilities:
    drop: [ALL]
    # NET_RAW is for the iptables programs, the load balancer and avoidDeadNodes.
    add: [NET_ADMIN, NET_RAW]

# No limits: a proxy that is throttled or killed leaves its node with stale rules.
resources:
  requests:
    cpu: 100m
    memory: 128Mi

# Empty means a surge update, on 10% of the nodes at a time: the old pod stops only once the new one is ready.
updateStrategy: {}
priorityClassName: system-node-critical
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
affinity: {}
podLabels: {}
podAnnotations: {}
