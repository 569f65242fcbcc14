apiVersion: example.com/v1
kind: Sweep
metadata:
  name: rates
spec:
  image: example.com/train
  values: [0.1, 0.01, 0.001]
