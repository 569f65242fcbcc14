# A pod of another scheduler, and of no higher priority, that needs a whole node of try.yaml.
apiVersion: v1
kind: Pod
metadata: {name: urgent}
spec:
  schedulerName: service
  nodeSelector: {pool: idle}
  containers: [{name: urgent, image: postgres, resources: {requests: {cpu: "10"}}}]
