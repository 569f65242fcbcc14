# Three fake nodes with 8 GPUs each, on which nothing really runs.
apiVersion: v1
kind: Node
metadata:
  name: gpu-1
  annotations: {omega/fake: "true"}
status:
  allocatable: {cpu: 64, memory: 512Gi, pods: 110, nvidia.com/gpu: 8}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-2
  annotations: {omega/fake: "true"}
status:
  allocatable: {cpu: 64, memory: 512Gi, pods: 110, nvidia.com/gpu: 8}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-3
  annotations: {omega/fake: "true"}
status:
  allocatable: {cpu: 64, memory: 512Gi, pods: 110, nvidia.com/gpu: 8}
