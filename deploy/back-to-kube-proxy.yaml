# A patch for kube-proxy's own DaemonSet, after its image was swapped for Fairlead's. Set both images, then:
#   kubectl -n kube-system patch daemonset kube-proxy --patch-file back-to-kube-proxy.yaml
# Remove the init container once this has rolled out: it clears the node's rules whenever the pod starts.
spec:
  template:
    spec:
      initContainers:
        - name: remove-fairlead
          image: fairlead:0.1.0
          command: [fairlead, --cleanup]
          securityContext:
            privileged: true
          volumeMounts:
            - name: xtables-lock
              mountPath: /run/xtables.lock
      containers:
        - name: kube-proxy
          image: KUBE_PROXY_IMAGE
