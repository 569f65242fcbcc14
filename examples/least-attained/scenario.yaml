# Many short jobs and a few long ones share 16 GPUs. An evicted job goes on with its work after half a minute.
seeds: 5
nodes:
  - {count: 2, resources: {cpu: 64, nvidia.com/gpu: 8}}

schedulers:
  - {name: ours, policy: least-attained, settings: {quantum: 600}}

workloads:
  - resumeCost: 30s
    synthetic: {jobs: 300, gap: {exponential: 4m}, duration: {exponential: 6m}, requests: {nvidia.com/gpu: 2}}
  - resumeCost: 30s
    synthetic: {jobs: 30, gap: {exponential: 40m}, duration: {exponential: 2h}, requests: {nvidia.com/gpu: 4}}

variants:
  - name: least-attained
  - name: first-come-first-served
    set: {"schedulers[0]": {name: ours, policy: first-fit, queue: strict}}
