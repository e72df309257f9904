apiVersion: v2
name: fairlead
description: A Kubernetes Service proxy for nftables, IPVS and iptables that replaces kube-proxy
type: application
version: 0.1.0
appVersion: 0.1.0
