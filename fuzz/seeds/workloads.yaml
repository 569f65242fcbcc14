apiVersion: batch/v1
kind: CronJob
metadata: {name: nightly}
spec:
  schedule: "*/15 2-4 1,15 jan-jun mon"
  timeZone: Europe/Berlin
  jobTemplate:
    metadata:
      annotations: {omega/after: "a,b", omega/gang: "true"}
    spec:
      completionMode: Indexed
      completions: 4
      template:
        spec:
          restartPolicy: Never
          containers:
          - &main
            name: main
            image: none
            args: [yes, 010, 'it''s', "\u00e9\n"]
            resources: {limits: {cpu: .5, memory: 256m}}
          - <<: *main
            name: second
            command:
            - |-
              echo one
            - >
              two
---
{"kind": "List", "items": [{"apiVersion": "extensions/v1beta1", "kind": "DaemonSet", "metadata": {"name": "d"},
  "spec": {"updateStrategy": {"rollingUpdate": {"maxSurge": "10%", "maxUnavailable": 0}},
    "template": {"metadata": {"labels": {"app": "d"}}, "spec": {"containers": [{"name": "d", "image": "d"}],
      "tolerations": [{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 5}]}}}}]}
