# Whoever reaches Ray and has its token can run code, so only the fleet's own pods reach it. Outgoing traffic is left
# open: the addresses of the store, the nets and the API server differ from cluster to cluster.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: katafleet
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports:
        - {protocol: TCP, port: 8470}
