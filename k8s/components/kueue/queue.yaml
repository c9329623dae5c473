apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: katafleet
spec:
  clusterQueue: cluster-queue  # it must cover cpu, memory and the GPUs' resource
