# Two pods with four GPUs each, which start together. It is written as for Kueue.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  labels: {kueue.x-k8s.io/queue-name: default}
spec:
  suspend: true
  parallelism: 2
  completions: 2
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: registry.example/train:1
          resources:
            limits: {cpu: 16, memory: 128Gi, nvidia.com/gpu: 4}
