# The shipped schedulers in a busy cell that loses nodes, sharing it and then with half of it each.
until: 2h
seeds: 3

nodes:
  - count: 100
    resources: {cpu: 16, memory: 64Gi}

schedulers:
  - {name: batch}
  - {name: service, perJob: 2s}

workloads:
  - scheduler: batch
    synthetic:
      gap: {exponential: 2s}
      pods: {exponential: 8}
      duration: {exponential: 4m}
      requests: {cpu: 1, memory: 2Gi}
  - scheduler: service
    priority: 100
    synthetic:
      gap: {exponential: 1m}
      pods: {uniform: [2, 10]}
      duration: {exponential: 30m}
      requests: {cpu: 2, memory: 8Gi}

failures:
  - {at: 1h, nodes: 20, for: 10m}

variants:
  - {name: shared}
  - {name: partitions, set: {architecture: partitions}}
