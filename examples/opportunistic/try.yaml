# The Job is sure of 2 workers and could use 10. In a cell of only these 20 CPUs it gets 6, which take 60%.
apiVersion: v1
kind: Node
metadata: {name: idle-1, labels: {pool: idle}, annotations: {omega/fake: "true"}}
status: {allocatable: {cpu: "10", memory: 32Gi}}
---
apiVersion: v1
kind: Node
metadata: {name: idle-2, labels: {pool: idle}, annotations: {omega/fake: "true"}}
status: {allocatable: {cpu: "10", memory: 32Gi}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: crunch
  annotations: {example.com/guaranteed-workers: "2"}
spec:
  completions: 100
  parallelism: 10
  backoffLimit: 0
  template:
    metadata:
      annotations: {omega/fake-duration: 10m}
    spec:
      schedulerName: opportunistic
      restartPolicy: Never
      nodeSelector: {pool: idle}
      containers: [{name: crunch, image: mapreduce, resources: {requests: {cpu: "2"}}}]
