# Not for applying alone: an overlay adds one GPU, the image, the settings and the secrets.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - job.yaml
configMapGenerator:
  - name: first-check
    files: [first-check.sh]
generatorOptions: {disableNameSuffixHash: true}
