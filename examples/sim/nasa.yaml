# The log of NASA Ames' iPSC/860, by Bill Nitzberg, from the Parallel Workloads Archive. Run this where the file is.
# Its submit times are really start times, so halving them is what makes a queue.
commitLatency: 0

nodes:
  - resources: {cpu: 128, pods: 128}

schedulers:
  - {name: batch, perPod: 0}

workloads:
  - swf: NASA-iPSC-1993-3.1-cln.swf

variants:
  - name: first-come-first-served
    set: {"schedulers[0].policy": first-fit, "schedulers[0].queue": strict}
  - name: batch
  - name: easy
    set: {"schedulers[0].policy": easy}
  - name: easy-plus-plus
    set: {"schedulers[0].policy": easy-plus-plus}

sweep:
  field: workloads[0].timeScale
  values: [1, 0.5]
