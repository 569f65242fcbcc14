# A Deployment that follows a made-up load, on the nodes of fake-nodes.yaml.
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  selector: {matchLabels: {app: shop}}
  template:
    metadata:
      labels: {app: shop}
      annotations: {omega/fake-usage: "total-cpu=1 memory=200Mi for 1m, total-cpu=100m for 2m, repeat"}
    spec:
      nodeSelector: {pool: fake}
      containers:
        - {name: main, image: example.com/shop, resources: {requests: {cpu: 250m, memory: 1Gi}}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: shop}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: shop}
  maxReplicas: 10
  metrics:
    - type: Resource
      resource: {name: cpu, target: {type: Utilization, averageUtilization: 50}}
  behavior:
    scaleDown: {stabilizationWindowSeconds: 30}
