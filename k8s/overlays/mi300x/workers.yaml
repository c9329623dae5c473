# One pod takes a whole machine of eight MI300X, not partitioned.
# The fleet's greatest size, in pods. It is set only here.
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
              # Each partition counts as an amd.com/gpu, so eight of them may be only one GPU. A node without this label
              # is accepted, since a virtual function may report no mode.
              - key: amd.com/compute-memory-partition
                operator: NotIn
                values: [
                  dpx_nps1, dpx_nps2, dpx_nps4, dpx_nps8,
                  tpx_nps1, tpx_nps2, tpx_nps4, tpx_nps8,
                  qpx_nps1, qpx_nps2, qpx_nps4, qpx_nps8,
                  cpx_nps1, cpx_nps2, cpx_nps4, cpx_nps8,
                ]
- op: add
  path: /spec/workerGroupSpecs/0/template/spec/tolerations
  value:
    - {key: amd.com/gpu, operator: Exists, effect: NoSchedule}
# The groups that own /dev/kfd and /dev/dri/renderD*. They differ between hosts: see `getent group video render` there.
- op: add
  path: /spec/workerGroupSpecs/0/template/spec/securityContext/supplementalGroups
  value: [44, 110]
