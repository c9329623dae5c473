# Copies settings from workers.yaml to wherever else they are needed, so that each is set once.

# The alert on waiting workers must know the fleet's greatest size.
- source: {kind: RayCluster, fieldPath: spec.workerGroupSpecs.0.maxReplicas}
  targets:
    - {select: {kind: PrometheusRule}, fieldPaths: [spec.groups.0.rules.0.expr], options: {delimiter: " ", index: 1}}
- source:
    kind: RayCluster
    fieldPath: spec.workerGroupSpecs.0.template.spec.containers.0.resources.limits.[amd.com/gpu]
  targets:
    - {select: {kind: PrometheusRule}, fieldPaths: [spec.groups.0.rules.0.expr], options: {delimiter: " ", index: 3}}

# The check and the trainer run where and as the workers do.
- source: {kind: RayCluster, fieldPath: spec.workerGroupSpecs.0.template.spec.affinity}
  targets:
    - {select: {kind: Job, name: first-check}, fieldPaths: [spec.template.spec.affinity], options: {create: true}}
    - {select: {kind: StatefulSet, name: trainer}, fieldPaths: [spec.template.spec.affinity], options: {create: true}}
- source: {kind: RayCluster, fieldPath: spec.workerGroupSpecs.0.template.spec.tolerations}
  targets:
    - {select: {kind: Job, name: first-check}, fieldPaths: [spec.template.spec.tolerations], options: {create: true}}
    - {select: {kind: StatefulSet, name: trainer}, fieldPaths: [spec.template.spec.tolerations], options: {create: true}}
- source: {kind: RayCluster, fieldPath: spec.workerGroupSpecs.0.template.spec.securityContext}
  targets:
    - {select: {kind: Job, name: first-check}, fieldPaths: [spec.template.spec.securityContext], options: {create: true}}
    - {select: {kind: StatefulSet, name: trainer}, fieldPaths: [spec.template.spec.securityContext], options: {create: true}}
