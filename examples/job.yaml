# Six pods, three at a time, which the `batch` scheduler packs onto the nodes of fake-nodes.yaml.
#   omega wait job/render --for=condition=Complete
apiVersion: batch/v1
kind: Job
metadata:
  name: render
spec:
  completions: 6
  parallelism: 3
  template:
    metadata:
      # On a fake node, each pod succeeds after this long.
      annotations: {omega/fake-duration: 1s}
    spec:
      restartPolicy: Never
      nodeSelector: {pool: fake}
      containers:
      - name: render
        image: blender
        resources:
          requests: {cpu: "1", memory: 2Gi}
