# The directory that kind.yaml gives every node, as a ReadWriteMany claim.
# On other clusters a hostPath is not shared: make the claim on NFS, EFS, Filestore or the like, or see s3.yaml.
apiVersion: v1
kind: PersistentVolume
metadata:
  name: fimjob-data
spec:
  accessModes: [ReadWriteMany]
  capacity: {storage: 10Gi}
  storageClassName: ""
  hostPath: {path: /fimjob-data, type: Directory}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: datasets
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 10Gi}}
  storageClassName: ""
  volumeName: fimjob-data
