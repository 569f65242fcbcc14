# Two nodes with no machines behind them, and a pod that `emptiest` puts on the larger.
apiVersion: v1
kind: Node
metadata: {name: small, labels: {pool: try}, annotations: {omega/fake: "true"}}
status: {allocatable: {cpu: "4", memory: 8Gi}}
---
apiVersion: v1
kind: Node
metadata: {name: large, labels: {pool: try}, annotations: {omega/fake: "true"}}
status: {allocatable: {cpu: "4", memory: 32Gi}}
---
apiVersion: v1
kind: Pod
metadata: {name: cache}
spec:
  schedulerName: emptiest
  nodeSelector: {pool: try}
  containers:
  - {name: cache, image: redis, resources: {requests: {memory: 2Gi}}}
