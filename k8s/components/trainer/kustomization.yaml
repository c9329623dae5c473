# Runs `katafleet train` for one job, on one of the workers' GPUs. Set its arguments and its volume in trainer.yaml.
# List it before the other components, so that they apply to its pod too.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - trainer.yaml
