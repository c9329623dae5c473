- {op: replace, path: /spec/workerGroupSpecs/0/maxReplicas, value: 2}
- {op: replace, path: /spec/autoscalerOptions/idleTimeoutSeconds, value: 60}
- op: add
  path: /spec/workerGroupSpecs/0/template/spec/containers/0/resources
  value:
    requests: {cpu: 500m, memory: 1Gi}
    limits: {cpu: 1, memory: 3Gi}
# Without this, the coordinator would wait for the autoscaler to add GPUs.
- {op: add, path: /spec/headGroupSpec/template/spec/initContainers/0/args/-, value: --backend=onnxruntime}
