apiVersion: batch/v1
kind: Job
metadata:
  name: first-check
spec:
  template:
    spec:
      containers:
        - name: check
          resources:
            limits: {amd.com/gpu: 1, cpu: 8, memory: 64Gi}
