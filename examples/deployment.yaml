# Three replicas, which the `service` scheduler spreads over the nodes of fake-nodes.yaml.
#   omega wait deployment/web --for=condition=Available
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 3
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      nodeSelector: {pool: fake}
      containers:
      - name: web
        image: nginx
        resources:
          requests: {cpu: "1", memory: 512Mi}
