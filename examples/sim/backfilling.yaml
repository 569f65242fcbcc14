# `batch` beside EASY backfilling and EASY++ on a log of the Parallel Workloads Archive. Run this where the file is.
# For another log, set the file and the number of processors.
commitLatency: 0

nodes:
  - resources: {cpu: 100, pods: 1000}

schedulers:
  - {name: batch, perPod: 0}

workloads:
  - swf: KTH-SP2.easy.swf.gz

variants:
  - name: batch
  - name: easy
    set: {"schedulers[0].policy": easy}
  - name: easy-plus-plus
    set: {"schedulers[0].policy": easy-plus-plus}
