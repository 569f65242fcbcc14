# Rack a has room for two of the three members and rack b for all, so they all go to b.
apiVersion: v1
kind: Node
metadata: {name: a1, labels: {pool: racks, rack: a}, annotations: {omega/fake: "true"}}
status: {allocatable: {cpu: "8", memory: 32Gi}}
---
apiVersion: v1
kind: Node
metadata: {name: b1, labels: {pool: racks, rack: b}, annotations: {omega/fake: "true"}}
status: {allocatable: {cpu: "4", memory: 32Gi}}
---
apiVersion: v1
kind: Node
metadata: {name: b2, labels: {pool: racks, rack: b}, annotations: {omega/fake: "true"}}
status: {allocatable: {cpu: "8", memory: 32Gi}}
---
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: train}
spec: {minMember: 3}
---
apiVersion: v1
kind: Pod
metadata: {name: train-1, labels: {scheduling.x-k8s.io/pod-group: train}}
spec:
  schedulerName: rack-gang
  nodeSelector: {pool: racks}
  containers: [{name: train, image: pytorch, resources: {requests: {cpu: "4"}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: train-2, labels: {scheduling.x-k8s.io/pod-group: train}}
spec:
  schedulerName: rack-gang
  nodeSelector: {pool: racks}
  containers: [{name: train, image: pytorch, resources: {requests: {cpu: "4"}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: train-3, labels: {scheduling.x-k8s.io/pod-group: train}}
spec:
  schedulerName: rack-gang
  nodeSelector: {pool: racks}
  containers: [{name: train, image: pytorch, resources: {requests: {cpu: "4"}}}]
