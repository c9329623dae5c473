# Pulls the image from a private registry. Put its login beside this file as config.json, in Docker's format.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
secretGenerator:
  - name: katafleet-registry
    type: kubernetes.io/dockerconfigjson
    files: [.dockerconfigjson=config.json]
generatorOptions: {disableNameSuffixHash: true}
patches:
  # Kubernetes gives an account's pull secrets to each of its pods, and every pod of ours has this account.
  - target: {kind: ServiceAccount, name: katafleet}
    patch: |
      - {op: add, path: /imagePullSecrets, value: [{name: katafleet-registry}]}
