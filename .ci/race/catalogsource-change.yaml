apiVersion: v1
kind: ConfigMap
metadata:
  name: packages
data:
  etcd: "0.9.4"
