apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: trainer
spec:
  serviceName: trainer
  replicas: 1
  selector:
    matchLabels: &labels {app.kubernetes.io/component: trainer}
  template:
    metadata:
      labels: *labels
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
    spec:
      terminationGracePeriodSeconds: 60  # a stop waits 20 s for the epoch to end
      serviceAccountName: katafleet
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      shareProcessNamespace: true  # the pod's first process then reaps what a killed script leaves
      initContainers:
        # KataGo is not in the image. `kubectl cp` needs a running container to copy your checkout through.
        - name: wait-for-katago
          image: katafleet
          command: [sh, -c, "until [ -e /data/KataGo/python/train.py ]; do sleep 5; done; sleep 10"]
          securityContext: &container-security
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
      containers:
        - name: train
          image: katafleet
          command: [katafleet]
          args: [train, "--store=$(STORE)", --job=main, --katago=/data/KataGo, --dir=/data/main, --model-kind=b10c128]
          envFrom:
            - configMapRef: {name: katafleet}
            - secretRef: {name: katafleet-store}
          resources:
            limits: {cpu: 16, memory: 128Gi}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: *container-security
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: shared-mem, mountPath: /dev/shm}
      volumes:
        - {name: shared-mem, emptyDir: {medium: Memory, sizeLimit: 8Gi}}
  # It holds the only copy of the checkpoint, and outlives the StatefulSet.
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 200Gi}
