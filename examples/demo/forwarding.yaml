# A NodePort that must work across nodes whose FORWARD policy is DROP.
apiVersion: v1
kind: Service
metadata:
  name: forwarding
spec:
  type: NodePort
  clusterIP: 10.96.0.15
  ports:
    - name: web
      port: 80
      targetPort: 8080
      nodePort: 30005
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: forwarding-1
  labels:
    kubernetes.io/service-name: forwarding
addressType: IPv4
ports:
  - name: web
    port: 8080
endpoints:
  - addresses: [10.244.3.11]
    nodeName: c
    targetRef: { kind: Pod, name: c1 }
