apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: katafleet
spec:
  rayVersion: 2.61.0
  authOptions: {mode: token, secretName: katafleet-ray}
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    # A new node must pull an image and compile the net, so keep an empty one through short gaps in the work.
    idleTimeoutSeconds: 300
    # Nothing restarts this container, and KubeRay's own limit of 512 MiB is tight for hundreds of pods.
    resources:
      requests: {cpu: 500m, memory: 512Mi}
      limits: {memory: 4Gi}
    securityContext: &container-security
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}

  headGroupSpec:
    rayStartParams:
      num-cpus: "0"  # nothing plays on the head
      num-gpus: "0"
      include-dashboard: "false"
      object-store-memory: "268435456"  # only the workers' reports pass through it
    template:
      metadata:
        annotations:
          cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
      spec:
        terminationGracePeriodSeconds: 60
        serviceAccountName: katafleet
        securityContext: &pod-security
          runAsNonRoot: true
          runAsUser: 10001
          runAsGroup: 10001
          fsGroup: 10001
          fsGroupChangePolicy: OnRootMismatch
          seccompProfile: {type: RuntimeDefault}
        # The coordinator is a Ray driver, which talks to its node through sockets and is known there by process id.
        shareProcessNamespace: true
        initContainers:
          # The v2 autoscaler forbids the pod to restart its containers. Only a native sidecar, such as this, still
          # comes back. It starts before Ray does, and waits for the head.
          - name: coordinator
            restartPolicy: Always
            image: katafleet
            command: [katafleet]
            args: [serve, "--store=$(STORE)", "--address=$(POD_IP):6379", "--dashboard=0.0.0.0:8470"]
            envFrom: &settings
              - configMapRef: {name: katafleet}
              - secretRef: {name: katafleet-store}
            env:
              - name: POD_IP
                valueFrom: {fieldRef: {fieldPath: status.podIP}}
              - {name: RAY_AUTH_MODE, value: token}
              - name: RAY_AUTH_TOKEN
                valueFrom: {secretKeyRef: {name: katafleet-ray, key: auth_token}}
            ports:
              - {name: katafleet, containerPort: 8470}
            # No startup or readiness probe: the one would keep Ray from starting, the other would hide the head.
            livenessProbe:
              httpGet: {path: /healthz, port: 8470}
              initialDelaySeconds: 60
              periodSeconds: 15
              timeoutSeconds: 10
              failureThreshold: 4
            resources:
              requests: {cpu: 500m, memory: 1Gi}
              limits: {memory: 4Gi}
            securityContext: *container-security
            volumeMounts: &head-mounts
              - {name: ray-logs, mountPath: /tmp/ray}
              - {name: shared-mem, mountPath: /dev/shm}
        containers:
          - name: ray
            image: katafleet
            ports:
              - {name: gcs-server, containerPort: 6379}
            # KubeRay's own probes need Ray's dashboard, which is off.
            readinessProbe: &head-probe
              tcpSocket: {port: 6379}
              periodSeconds: 5
            livenessProbe:
              <<: *head-probe
              initialDelaySeconds: 60
              failureThreshold: 24
            resources:
              requests: {cpu: 500m, memory: 2Gi}
              limits: {memory: 8Gi}
            securityContext: *container-security
            volumeMounts: *head-mounts
        volumes:
          - {name: ray-logs, emptyDir: {}}
          - {name: shared-mem, emptyDir: {medium: Memory, sizeLimit: 1Gi}}

  workerGroupSpecs:
    - groupName: workers
      replicas: 0
      minReplicas: 0
      maxReplicas: 1
      rayStartParams:
        node-name: $MACHINE  # the dashboard and the metrics then name the machine, and not the pod
        node-manager-port: "6380"
        object-store-memory: "268435456"
      template:
        metadata:
          labels: {app.kubernetes.io/component: worker}
        spec:
          # A worker's last commit (20 s at most) < Ray's drain < the pod's grace period.
          terminationGracePeriodSeconds: 120
          serviceAccountName: katafleet
          automountServiceAccountToken: false
          securityContext: *pod-security
          containers:
            - name: ray
              image: katafleet
              envFrom: *settings
              env:
                - {name: RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S, value: "90"}
                - {name: RAY_worker_niceness, value: "0"}  # Ray's default would put the engine behind its own helpers
                - name: MACHINE
                  valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
              # These ask only whether Ray's node is there. The coordinator itself replaces a worker that hangs.
              readinessProbe: &worker-probe
                tcpSocket: {port: 6380}
                periodSeconds: 10
              livenessProbe:
                <<: *worker-probe
                initialDelaySeconds: 60
                failureThreshold: 12
              securityContext: *container-security
              volumeMounts:
                - {name: shared-mem, mountPath: /dev/shm}
          volumes:
            - {name: shared-mem, emptyDir: {medium: Memory, sizeLimit: 8Gi}}
