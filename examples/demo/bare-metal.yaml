# A load balancer address in the nodes' own subnet, as MetalLB hands out in layer 2 mode.
apiVersion: v1
kind: Service
metadata:
  name: bare-metal
spec:
  type: LoadBalancer
  clusterIP: 10.96.0.14
  externalTrafficPolicy: Local
  healthCheckNodePort: 30054
  ports:
    - name: web
      port: 80
      targetPort: 8080
      nodePort: 30004
status:
  loadBalancer:
    ingress:
      - ip: 192.168.50.240
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: bare-metal-1
  labels:
    kubernetes.io/service-name: bare-metal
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
