apiVersion: v1
kind: ConfigMap
metadata:
  name: packages
data:
  etcd: "0.9.2"
---
apiVersion: trueup.dev/v1alpha1
kind: CatalogSource
metadata:
  name: community
spec:
  configMap: packages
  image: example.com/registry:1
