# Three nodes with no machines behind them. They are ready at once, and their pods report Running without running.
# A pod with an annotation such as `omega/fake-duration: 30s` succeeds after that time.
apiVersion: v1
kind: Node
metadata:
  name: fake-1
  labels: {pool: fake, kubernetes.io/hostname: fake-1}
  annotations: {omega/fake: "true"}
status:
  allocatable: {cpu: "4", memory: 16Gi}
---
apiVersion: v1
kind: Node
metadata:
  name: fake-2
  labels: {pool: fake, kubernetes.io/hostname: fake-2}
  annotations: {omega/fake: "true"}
status:
  allocatable: {cpu: "4", memory: 16Gi}
---
apiVersion: v1
kind: Node
metadata:
  name: fake-3
  labels: {pool: fake, kubernetes.io/hostname: fake-3}
  annotations: {omega/fake: "true"}
status:
  allocatable: {cpu: "4", memory: 16Gi}
