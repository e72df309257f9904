# Rendered from deploy/chart by `npm run generate`.
# Applied over fairlead.yaml, it stops the proxy and removes every node's rules. Set the image first.
# Once it has rolled out, delete all that fairlead.yaml made, and then start kube-proxy.
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: fairlead
  labels:
    app.kubernetes.io/name: fairlead
    app.kubernetes.io/instance: "fairlead"
  namespace: kube-system
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: fairlead
      app.kubernetes.io/instance: "fairlead"
  updateStrategy:
    # All nodes at once, since none has Services from its clean-up until kube-proxy starts.
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 100%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: fairlead
        app.kubernetes.io/instance: "fairlead"
      annotations:
        checksum/config: 85646b858bf03725e4b743e34efadac81b3bbb5936b90f6025bfecb2f553137f
    spec:
      hostNetwork: true
      enableServiceLinks: false
      serviceAccountName: fairlead
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
      - operator: Exists
      initContainers:
        - name: cleanup
          command: [fairlead, --cleanup]
          securityContext:
            privileged: true
          image: "fairlead:0.1.0"
          imagePullPolicy: IfNotPresent
          resources:
            requests:
              cpu: 100m
              memory: 128Mi
          terminationMessagePolicy: FallbackToLogsOnError
          args:
            - --config=/etc/fairlead/config.yaml
            - --hostname-override=$(NODE_NAME)
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: KUBERNETES_SERVICE_HOST
              valueFrom:
                configMapKeyRef:
                  name: fairlead-api-server
                  key: host
            - name: KUBERNETES_SERVICE_PORT
              valueFrom:
                configMapKeyRef:
                  name: fairlead-api-server
                  key: port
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
      terminationGracePeriodSeconds: 1
      containers:
        # The pod turns ready once its node is clean.
        - name: done
          command: [sleep, infinity]
          image: "fairlead:0.1.0"
          imagePullPolicy: IfNotPresent
          resources:
            requests:
              cpu: 100m
              memory: 128Mi
      volumes:
        - name: config
          configMap:
            name: fairlead
        - name: xtables-lock
          hostPath:
            path: /run/xtables.lock
            type: FileOrCreate
        - name: lib-modules
          hostPath:
            path: /lib/modules
