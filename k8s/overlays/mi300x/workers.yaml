# One pod takes a whole machine of eight MI300X, not partitioned.
- {op: replace, path: /spec/workerGroupSpecs/0/maxReplicas, value: 4}
- op: add
  path: /spec/workerGroupSpecs/0/labels
  value: {ray.io/accelerator-type: AMD-Instinct-MI300X-OAM}
- op: add
  path: /spec/workerGroupSpecs/0/template/spec/containers/0/resources
  value:
    limits: {amd.com/gpu: 8, cpu: 64, memory: 512Gi}
- op: add
  path: /spec/workerGroupSpecs/0/template/spec/affinity
  value:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions:
              # From AMD's node labeller: the MI300X and its virtual function, then the same two of the HF model.
              - {key: amd.com/gpu.device-id, operator: In, values: ["74a1", "74b5", "74a9", "74bd"]}
- op: add
  path: /spec/workerGroupSpecs/0/template/spec/tolerations
  value:
    - {key: amd.com/gpu, operator: Exists, effect: NoSchedule}
# The groups that own /dev/kfd and /dev/dri/renderD*. They differ between hosts: see `getent group video render` there.
- op: add
  path: /spec/workerGroupSpecs/0/template/spec/securityContext/supplementalGroups
  value: [44, 110]
