apiVersion: batch/v1
kind: Job
metadata:
  name: first-job
spec:
  template:
    spec:
      containers:
        - name: submit
          args: [trial, --config=quick, --games=500]
