# Submits the trial's job, unless the store already has one of that name. The store keeps the job, not this object.
apiVersion: batch/v1
kind: Job
metadata:
  name: first-job
spec:
  backoffLimit: 10
  # A Job cannot be changed, so it makes way for the next `kubectl apply`.
  ttlSecondsAfterFinished: 300
  template:
    metadata:
      labels: {katafleet/mounts: store}
    spec:
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {labelSelector: {matchLabels: {katafleet/mounts: store}}, topologyKey: kubernetes.io/hostname}
      restartPolicy: Never
      serviceAccountName: katafleet
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: submit
          image: katafleet
          command: [katafleet, job, submit, --if-absent, --store=$(STORE)]
          args: [trial, --config=quick, --games=500]
          envFrom:
            - configMapRef: {name: katafleet}
            - secretRef: {name: katafleet-store}
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: store, mountPath: /data}
      volumes:
        - {name: store, persistentVolumeClaim: {claimName: store}}
