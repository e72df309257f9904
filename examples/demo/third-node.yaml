# A NodePort whose only pod runs on node c.
apiVersion: v1
kind: Service
metadata:
  name: third-node
spec:
  type: NodePort
  clusterIP: 10.96.0.11
  ports:
    - name: web
      port: 80
      targetPort: 8080
      nodePort: 30001
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: third-node-1
  labels:
    kubernetes.io/service-name: third-node
addressType: IPv4
ports:
  - name: web
    port: 8080
endpoints:
  - addresses: [10.244.3.11]
    nodeName: c
    targetRef: { kind: Pod, name: c1 }
