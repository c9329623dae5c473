apiVersion: v1
kind: Namespace
metadata:
  name: katafleet
  labels:
    # Our own containers meet `restricted`. It only warns, in case the operator adds one that does not.
    pod-security.kubernetes.io/enforce: baseline
    pod-security.kubernetes.io/warn: restricted
