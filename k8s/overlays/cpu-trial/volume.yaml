# The trial's store is a folder. Any storage class will do, since all the pods that mount it keep to one node.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: store
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 5Gi}
