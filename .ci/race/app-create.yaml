apiVersion: trueup.dev/v1alpha1
kind: App
metadata:
  name: shop
spec:
  resources:
    - apiVersion: v1
      kind: ConfigMap
      metadata: {name: shop-settings}
      data: {theme: light}
    - apiVersion: v1
      kind: Pod
      metadata: {name: shop-web}
      spec:
        containers: [{name: main, image: busybox}]
    - apiVersion: v1
      kind: Service
      metadata: {name: shop-front}
      spec:
        ports: [{port: 80}]
