# Up to 24 pods with one GPU each. It starts as soon as there is room for one.
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep
  annotations: {kueue.x-k8s.io/job-min-parallelism: "1"}
spec:
  parallelism: 24
  completions: 24
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: registry.example/sweep:1
          resources:
            limits: {cpu: 4, memory: 32Gi, nvidia.com/gpu: 1}
