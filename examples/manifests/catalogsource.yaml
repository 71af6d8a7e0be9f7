apiVersion: v1
kind: ConfigMap
metadata:
  name: catalog
data:
  packages: |
    - name: shop
      version: 1.4.0
---
apiVersion: trueup.dev/v1alpha1
kind: CatalogSource
metadata:
  name: catalog
spec:
  configMap: catalog
  image: example.com/catalog-registry:1
