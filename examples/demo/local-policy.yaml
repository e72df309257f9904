# A load balancer that keeps the client's address, and has a pod only on node c.
apiVersion: v1
kind: Service
metadata:
  name: local-policy
spec:
  type: LoadBalancer
  clusterIP: 10.96.0.12
  externalTrafficPolicy: Local
  healthCheckNodePort: 30052
  ports:
    - name: web
      port: 80
      targetPort: 8080
      nodePort: 30002
status:
  loadBalancer:
    ingress:
      - ip: 198.18.0.12
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: local-policy-1
  labels:
    kubernetes.io/service-name: local-policy
addressType: IPv4
ports:
  - name: web
    port: 8080
endpoints:
  - addresses: [10.244.3.11]
    nodeName: c
    targetRef: { kind: Pod, name: c1 }
