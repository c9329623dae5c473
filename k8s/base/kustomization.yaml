# Not for applying alone: an overlay adds the workers' hardware, the image, the settings and the secrets.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - service-account.yaml
  - raycluster.yaml
  - dashboard.yaml
  - network-policy.yaml
