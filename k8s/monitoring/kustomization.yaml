# Needs the Prometheus Operator's CRDs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - pod-monitor.yaml
  - alerts.yaml
configMapGenerator:
  - name: katafleet-grafana
    files: [katafleet.json]
    options:
      disableNameSuffixHash: true
      labels: {grafana_dashboard: "1"}
# kube-prometheus-stack reads only the monitors and rules that carry its Helm release's name.
labels:
  - pairs: {release: kube-prometheus-stack}
