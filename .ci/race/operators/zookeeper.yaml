apiVersion: zookeeper.pravega.io/v1beta1
kind: ZookeeperCluster
metadata: {name: zoo}
spec:
  replicas: $count
  persistence: {reclaimPolicy: Delete}
