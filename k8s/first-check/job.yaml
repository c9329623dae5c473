# Runs first-check.sh once. Its result is the end of `kubectl logs job/first-check`, which is kept until you delete it.
apiVersion: batch/v1
kind: Job
metadata:
  name: first-check
spec:
  backoffLimit: 0
  # The script has its own, shorter limits. This one also ends a wait for a node or an image.
  activeDeadlineSeconds: 14400
  template:
    spec:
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
        - name: check
          image: katafleet
          command: [sh, /first-check/first-check.sh]
          args: [--need-gpu]
          envFrom:
            - configMapRef: {name: katafleet}
            - secretRef: {name: katafleet-store}
          env:
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: script, mountPath: /first-check}
            - {name: shared-mem, mountPath: /dev/shm}
      volumes:
        - {name: script, configMap: {name: first-check}}
        - {name: shared-mem, emptyDir: {medium: Memory, sizeLimit: 8Gi}}
