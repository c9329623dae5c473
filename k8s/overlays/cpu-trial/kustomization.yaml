# The whole fleet on a small cluster with no GPU and no bucket. A random net plays, so the data is only for looking at.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: katafleet
resources:
  - ../../base
  - volume.yaml
  - first-job.yaml
images:
  - {name: katafleet, newTag: cpu}
configMapGenerator:
  - name: katafleet
    literals:
      - STORE=/data/selfplay
secretGenerator:
  - {name: katafleet-store}  # a folder needs no keys
  - {name: katafleet-ray, envs: [ray.env]}
# Kustomize would not put a hashed name into the RayCluster.
generatorOptions: {disableNameSuffixHash: true}
patches:
  - path: workers.yaml
    target: {kind: RayCluster}
  - path: mounts.yaml
    target: {kind: RayCluster}
