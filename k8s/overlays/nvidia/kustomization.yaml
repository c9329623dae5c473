apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: katafleet
resources:
  - ../../base
  - ../../monitoring  # remove this line if the cluster has no Prometheus Operator
images:
  - {name: katafleet, newName: registry.example.com/katafleet, newTag: cuda}
configMapGenerator:
  - name: katafleet
    literals:
      - STORE=s3://my-bucket/selfplay
      - AWS_DEFAULT_REGION=us-east-1
      # - AWS_ENDPOINT_URL=https://s3.example.com
secretGenerator:
  - {name: katafleet-store, envs: [store.env]}
  - {name: katafleet-ray, envs: [ray.env]}
# Kustomize would not put a hashed name into the RayCluster.
generatorOptions: {disableNameSuffixHash: true}
patches:
  - path: first-job.yaml
  - path: workers.yaml
    target: {kind: RayCluster}
  # For the alert on waiting workers: maxReplicas times a pod's GPUs.
  - target: {kind: PrometheusRule}
    patch: |
      - {op: replace, path: /spec/groups/0/rules/0/expr, value: vector(8)}
