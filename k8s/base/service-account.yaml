# Every pod runs as this account, so workload identity has one name to grant the bucket to. KubeRay also gives it the
# autoscaler's rights over pods, which is why only the head mounts its token.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: katafleet
