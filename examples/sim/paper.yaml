# The comparison of the Omega paper (Schwarzkopf and others, EuroSys 2013): what happens to each architecture as
# service jobs take longer to decide. Google's workloads are not public, so this one is synthetic.
name: Seven architectures, as service decisions slow down
seeds: 10
until: 6h
commitLatency: 0

nodes:
  - count: 2000
    resources: {cpu: 4, memory: 16G}

schedulers:
  - {name: batch, policy: random, queue: jobs, perJob: 100ms, perPod: 5ms}
  - {name: service, policy: random, queue: jobs, perPod: 5ms}

workloads:
  - background:
      pods: 4000
      requests: &task {cpu: 1, memory: 2G}
  - scheduler: batch
    synthetic:
      gap: {exponential: 1s}
      pods: {exponential: 10}
      duration: {exponential: 150s}
      requests: *task
  - scheduler: service
    synthetic:
      gap: {exponential: 60s}
      pods: {exponential: 10}
      duration: {exponential: 3000s}
      requests: *task

retry: {after: 1s, attemptsWithoutAPod: 101, attempts: 1001}
offers: {interval: 1s, latency: 1ms, minCpus: 100}

variants:
  - {name: mono-single, set: {architecture: single-path}}
  - {name: mono-multi, set: {architecture: multi-path}}
  - {name: mesos, set: {architecture: offers}}
  - {name: omega-fit-incremental, set: {conflicts: fine, commits: incremental}}
  - {name: omega-fit-gang, set: {conflicts: fine, commits: gang}}
  - {name: omega-seq-incremental, set: {conflicts: coarse, commits: incremental}}
  - {name: omega-seq-gang, set: {conflicts: coarse, commits: gang}}

sweep:
  label: seconds to decide a service job
  field: schedulers[1].perJob
  values: [0.1, 1, 3, 10, 30, 100]
