apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: katafleet
spec:
  groups:
    - name: katafleet
      rules:
        # The fleet's greatest size, which Ray does not tell. An overlay fills in its pods, and a pod's GPUs.
        - record: katafleet:gpus_allowed
          expr: vector( 4 * 8 )

        - alert: KatafleetWorkerStalled
          # Not "playing all the time": a worker that hangs is replaced, and may hang again.
          expr: |
            increase(katafleet_evals_total[5m]) == 0
            and max_over_time(katafleet_worker_playing[5m]) == 1
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.node }}, GPU {{ $labels.gpu }} should play {{ $labels.job_name }}, and makes no evaluations."
            description: See the dashboard's events, and run `katafleet doctor` on the node.

        - alert: KatafleetWorkerSilent
          expr: katafleet_node_silent_workers > 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.node }} has workers that give no answer."
            description: They are replaced after hangSeconds. Look for a frozen process, a full node or a broken network.

        - alert: KatafleetNodeFailing
          # One failure is routine, and its worker is replaced.
          expr: katafleet_node_recent_failures >= 3 or katafleet_node_set_aside_gpus > 0
          for: 1m
          labels: {severity: warning}
          annotations:
            summary: "Workers keep failing on {{ $labels.node }}, or one of its devices is set aside."
            description: "`katafleet status` gives the reason."

        - alert: KatafleetNodeSlow
          expr: avg by (namespace, node) (katafleet_worker_pace_ratio) < 0.7
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.node }} runs at {{ $value | humanizePercentage }} of its peers' speed."
            description: The dashboard and katafleet_worker_limit say what limits it.

        - alert: KatafleetGpuThrottled
          # A healthy GPU under full load sits at its power cap. If that makes it slow, KatafleetNodeSlow fires.
          expr: |
            max by (namespace, node, gpu, reason) (
              avg_over_time(katafleet_gpu_throttled{reason=~"temperature|hardware slowdown"}[10m])
            ) > 0.5
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.node }}, GPU {{ $labels.gpu }} is throttled: {{ $labels.reason }}."
            description: Check the node's cooling and power supply.

        - alert: KatafleetGpuMemoryErrors
          expr: max by (namespace, node, gpu) (increase(katafleet_gpu_uncorrected_errors_total[30m])) > 0
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.node }}, GPU {{ $labels.gpu }} has new uncorrectable ECC errors."
            description: It is set aside for 30 minutes, and its uncommitted play is discarded. Reset or replace it.

        - alert: KatafleetUploadsFailing
          expr: sum by (namespace, node) (increase(katafleet_upload_errors_total[3m])) > 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.node }} cannot write to the store."
            description: Finished games wait in memory, and play pauses when the spool is full. Check the store and its keys.

        - alert: KatafleetStoreUnreachable
          expr: katafleet_store_reachable == 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: The coordinator cannot read the store.
            description: The dashboard gives the reason. The jobs' figures are those that were last read.

        - alert: KatafleetNetRejected
          expr: katafleet_job_net_rejected == 1
          for: 1m
          labels: {severity: warning}
          annotations:
            summary: "The newest net of {{ $labels.job_name }} was rejected."
            description: The last good net plays on. `katafleet status` gives the reason.

        - alert: KatafleetGateStalled
          expr: katafleet_job_waits_for_gate == 1
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.job_name }} waits at its row cap while candidates fail their gate."
            description: It makes no rows until its next candidate has had its gate. `katafleet status` gives the scores.

        - alert: KatafleetTrainerDown
          # Not "never running": a trainer that fails is restarted, and may fail again.
          expr: avg_over_time(katafleet_trainer_running[15m]) < 0.5
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "The trainer of {{ $labels.job_name }} is not running."
            description: The job waits for it, and frees its GPUs. `katafleet status` gives any failure's reason.

        - alert: KatafleetJobBlocked
          expr: katafleet_job_blocked == 1
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.job_name }} cannot play."
            description: "`katafleet status` gives the reason."

        - alert: KatafleetWorkersWaiting
          # A job with no limit always asks for more, which is no fault once the cluster has its greatest size.
          expr: |
            max by (namespace) (katafleet_workers_waiting) > 0
            unless sum by (namespace) (katafleet_node_gpus) >= scalar(katafleet:gpus_allowed)
          for: 25m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value }} workers wait for nodes that the autoscaler may add, and does not."
            description: >-
              Look for Pending worker pods, and at the head pod's container `autoscaler`. If that has ended, only
              deleting the head pod brings it back.

        - alert: KatafleetCoordinatorNotStarted
          expr: katafleet_coordinator_starting == 1
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: The coordinator is still starting.
            description: Its log says what it waits for, which is most often Ray's head.

        - alert: KatafleetCoordinatorDown
          expr: absent(katafleet_status_age_seconds < 60)
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: No coordinator answers, or its loop is stuck.
            description: No worker is started or replaced, no new net is taken up, and the other alerts are blind.
