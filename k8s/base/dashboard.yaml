apiVersion: v1
kind: Service
metadata:
  name: dashboard
spec:
  selector: {ray.io/cluster: katafleet, ray.io/node-type: head}
  ports:
    - {name: http, port: 8470, targetPort: 8470}
