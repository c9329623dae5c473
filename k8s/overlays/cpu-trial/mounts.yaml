# As in first-job.yaml: each pod mounts the store, and goes to the node of those that have it already.
- op: add
  path: /spec/headGroupSpec/template/metadata/labels
  value: &labels {katafleet/mounts: store}
- op: add
  path: /spec/headGroupSpec/template/spec/affinity
  value: &affinity
    podAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - {labelSelector: {matchLabels: *labels}, topologyKey: kubernetes.io/hostname}
- op: add
  path: /spec/headGroupSpec/template/spec/volumes/-
  value: &volume {name: store, persistentVolumeClaim: {claimName: store}}
- op: add
  path: /spec/headGroupSpec/template/spec/initContainers/0/volumeMounts/-
  value: &mount {name: store, mountPath: /data}
- {op: add, path: /spec/workerGroupSpecs/0/template/metadata/labels/katafleet~1mounts, value: store}
- {op: add, path: /spec/workerGroupSpecs/0/template/spec/affinity, value: *affinity}
- {op: add, path: /spec/workerGroupSpecs/0/template/spec/volumes/-, value: *volume}
- {op: add, path: /spec/workerGroupSpecs/0/template/spec/containers/0/volumeMounts/-, value: *mount}
