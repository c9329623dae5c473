# Trusts a private certificate authority, for S3 and for nets by URL. Put its PEM file beside this one as ca.crt.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: katafleet-ca
    files: [ca.crt]
  - name: katafleet
    behavior: merge
    literals:
      - AWS_CA_BUNDLE=/etc/katafleet-ca/ca.crt  # boto3 reads only this one
      - SSL_CERT_FILE=/etc/katafleet-ca/ca.crt
generatorOptions: {disableNameSuffixHash: true}
patches:
  - target: {kind: RayCluster}
    patch: |
      - op: add
        path: /spec/headGroupSpec/template/spec/volumes/-
        value: &volume {name: ca, configMap: {name: katafleet-ca}}
      - op: add
        path: /spec/headGroupSpec/template/spec/initContainers/0/volumeMounts/-
        value: &mount {name: ca, mountPath: /etc/katafleet-ca}
      - {op: add, path: /spec/workerGroupSpecs/0/template/spec/volumes/-, value: *volume}
      - {op: add, path: /spec/workerGroupSpecs/0/template/spec/containers/0/volumeMounts/-, value: *mount}
  - target: {kind: Job|StatefulSet}
    patch: |
      - {op: add, path: /spec/template/spec/volumes/-, value: {name: ca, configMap: {name: katafleet-ca}}}
      - {op: add, path: /spec/template/spec/containers/0/volumeMounts/-, value: {name: ca, mountPath: /etc/katafleet-ca}}
