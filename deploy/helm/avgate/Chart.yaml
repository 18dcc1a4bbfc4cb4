apiVersion: v2
name: avgate
description: avgate gateways in front of GPU worker pods
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
