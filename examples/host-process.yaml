# A container with a command and no image runs as a process on its node, inside a cgroup with these limits.
#   omega logs -f hello
apiVersion: v1
kind: Pod
metadata:
  name: hello
spec:
  restartPolicy: Never
  # Agents set this label and the nodes of fake-nodes.yaml lack it, so the pod goes where it really runs.
  nodeSelector: {kubernetes.io/os: linux}
  containers:
  - name: main
    command: [sh, -c, "echo hello from `uname -n`"]
    resources:
      limits: {cpu: 100m, memory: 32Mi}
