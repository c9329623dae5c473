apiVersion: batch/v1
kind: Job
metadata:
  name: first-job
spec:
  template:
    spec:
      containers:
        - name: submit
          # As for `katafleet job submit`. With neither --games nor --rows, the job plays until it is cancelled.
          args: [main, --config=mi300x, --model=s3://my-bucket/models]
