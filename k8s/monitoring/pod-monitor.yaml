# The coordinator reports every worker. Ray's own metrics are not scraped: they need the token that can also run code.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: katafleet
spec:
  selector:
    matchLabels: {ray.io/cluster: katafleet, ray.io/node-type: head}
  podMetricsEndpoints:
    - {port: katafleet, path: /metrics, interval: 30s}
