apiVersion: pxc.percona.com/v1-11-0
kind: PerconaXtraDBCluster
metadata:
  name: sql
  finalizers: [delete-pxc-pvc]
spec:
  crVersion: 1.11.0
  secretsName: sql-users
  allowUnsafeConfigurations: true
  pxc:
    size: $count
    image: database
    autoRecovery: false
    volumeSpec:
      persistentVolumeClaim:
        resources: {requests: {storage: $size}}
