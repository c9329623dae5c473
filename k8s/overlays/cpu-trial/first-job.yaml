apiVersion: batch/v1
kind: Job
metadata:
  name: first-job
spec:
  template:
    metadata:
      labels: {katafleet/mounts: store}
    spec:
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {labelSelector: {matchLabels: {katafleet/mounts: store}}, topologyKey: kubernetes.io/hostname}
      containers:
        - name: submit
          args: [trial, --config=quick, --games=500]
          volumeMounts:
            - {name: store, mountPath: /data}
      volumes:
        - {name: store, persistentVolumeClaim: {claimName: store}}
