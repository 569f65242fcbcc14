# Alibaba's GPU trace of 2023 on too few nodes. Run this where the pod list is.
nodes:
  - resources: {cpu: 128, memory: 768Gi, nvidia.com/gpu: 8, pods: 10000}
  - count: 2
    resources: {cpu: 96, memory: 768Gi, nvidia.com/gpu: 8, pods: 10000}
  - count: 3
    resources: {cpu: 96, memory: 384Gi, nvidia.com/gpu: 8, pods: 10000}

schedulers:
  - name: batch

workloads:
  - openb: openb_pod_list_default.csv

variants:
  - name: batch
  - name: best-fit
    set: {"schedulers[0].policy": best-fit}
