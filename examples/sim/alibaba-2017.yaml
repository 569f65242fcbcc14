# The 2.55 million batch instances of Alibaba's trace of 2017, as CloudSimPy extracted them. Run this where the file is.
nodes:
  - count: 1300
    resources: {cpu: 64, memory: 256Gi, pods: 1000}

schedulers:
  - {name: batch}

workloads:
  - alibaba: batch_tasks.csv
