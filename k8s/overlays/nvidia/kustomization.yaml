apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: katafleet
resources:
  - ../../base
  - ../../first-check
  - ../../monitoring  # remove this line if the cluster has no Prometheus Operator
components:
  # Each of these says in its own kustomization.yaml what it needs.
  # - ../../components/trainer
  # - ../../components/pull-secret
  # - ../../components/private-ca
  # - ../../components/kueue
images:
  - {name: katafleet, newName: registry.example.com/katafleet, newTag: cuda}
configMapGenerator:
  - name: katafleet
    literals:
      - STORE=s3://my-bucket/selfplay
      - MODEL=s3://my-bucket/models  # a net, or a prefix of nets
      - CONFIG=mi300x
      - AWS_DEFAULT_REGION=us-east-1
      # - AWS_ENDPOINT_URL=https://s3.example.com
secretGenerator:
  - {name: katafleet-store, envs: [store.env]}
  - {name: katafleet-ray, envs: [ray.env]}
# Kustomize would not put a hashed name into the RayCluster.
generatorOptions: {disableNameSuffixHash: true}
patches:
  - path: first-check.yaml
  - path: workers.yaml
    target: {kind: RayCluster}
  - target: {kind: StatefulSet, name: trainer}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/resources/limits/nvidia.com~1gpu, value: 1}
replacements:
  - path: copies.yaml
