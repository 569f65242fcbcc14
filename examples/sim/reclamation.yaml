# Services hold most of a cell and use about a third of it. Batch jobs queue for the rest, or borrow what is unused.
until: 4h
seeds: 3

nodes:
  - count: 20
    resources: {cpu: 32, memory: 128Gi}

schedulers:
  - {name: service}
  - {name: batch}

workloads:
  # They ask for 80% of the cell. Every three hours or so, all the replicas of one grow to their whole requests.
  - scheduler: service
    priority: 1000000000
    synthetic: {jobs: 16, gap: 1s, pods: 8, requests: {cpu: 4, memory: 16Gi}}
    usage:
      cpu: {uniform: [0.1, 0.5]}
      memory: {uniform: [0.3, 0.7]}
      noise: 0.3
      surges: {gap: {exponential: 3h}, for: {exponential: 15m}, ramp: 1m}
  # These ask for 60% more on average.
  - scheduler: batch
    at: 1m
    borrows: true
    synthetic:
      gap: {exponential: 20s}
      pods: {uniform: [0, 12]}
      duration: {exponential: 10m}
      requests: {cpu: 2, memory: 4Gi}
    usage:
      cpu: {uniform: [0.6, 1]}
      memory: {uniform: [0.6, 1]}
      noise: 0.2

variants:
  - {name: requests, set: {"workloads[1].borrows": false}}
  - {name: reclamation}
