# One pod takes one GPU, so that machines of any size fit.
# The fleet's greatest size, in pods. It is set only here.
- {op: replace, path: /spec/workerGroupSpecs/0/maxReplicas, value: 8}
# For jobs that set `accelerators` to start pods from zero, the group must name its type:
# - {op: add, path: /spec/workerGroupSpecs/0/labels, value: {ray.io/accelerator-type: H100}}
- op: add
  path: /spec/workerGroupSpecs/0/template/spec/containers/0/resources
  value:
    limits: {nvidia.com/gpu: 1, cpu: 8, memory: 64Gi}
- op: add
  path: /spec/workerGroupSpecs/0/template/spec/tolerations
  value:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
