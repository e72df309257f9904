# A Service on port 4041, which pod a2 also takes as a hostPort.
apiVersion: v1
kind: Service
metadata:
  name: host-port
spec:
  type: LoadBalancer
  clusterIP: 10.96.0.13
  ports:
    - name: web
      port: 4041
      targetPort: 8080
      nodePort: 30003
status:
  loadBalancer:
    ingress:
      - ip: 198.18.0.13
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: host-port-1
  labels:
    kubernetes.io/service-name: host-port
addressType: IPv4
ports:
  - name: web
    port: 8080
endpoints:
  - addresses: [10.244.1.12]
    nodeName: a
    targetRef: { kind: Pod, name: a2 }
  - addresses: [10.244.3.11]
    nodeName: c
    targetRef: { kind: Pod, name: c1 }
