# Makes the check and each worker pod wait for Kueue's quota. Name your ClusterQueue in queue.yaml.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - queue.yaml
patches:
  # The pods are queued, and not the RayCluster. So Kueue admits and preempts one at a time, and never stops the head.
  - target: {kind: RayCluster}
    patch: |
      - {op: add, path: /spec/workerGroupSpecs/0/template/metadata/labels/kueue.x-k8s.io~1queue-name, value: katafleet}
  - target: {kind: Job, name: first-check}
    patch: |
      - {op: add, path: /metadata/labels, value: {kueue.x-k8s.io/queue-name: katafleet}}
