# Three nodes with no machines behind them. They are ready at once, and their pods report Running without running.
apiVersion: v1
kind: Node
metadata:
  name: fake-1
  labels: {pool: fake}
  annotations: {omega/fake: "true"}
status:
  allocatable: {cpu: "4", memory: 16Gi}
---
apiVersion: v1
kind: Node
metadata:
  name: fake-2
  labels: {pool: fake}
  annotations: {omega/fake: "true"}
status:
  allocatable: {cpu: "4", memory: 16Gi}
---
apiVersion: v1
kind: Node
metadata:
  name: fake-3
  labels: {pool: fake}
  annotations: {omega/fake: "true"}
status:
  allocatable: {cpu: "4", memory: 16Gi}
