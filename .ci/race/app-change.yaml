apiVersion: trueup.dev/v1alpha1
kind: App
metadata:
  name: shop
spec:
  resources:
    - apiVersion: v1
      kind: ConfigMap
      metadata: {name: shop-settings}
      data: {theme: dark}
    - apiVersion: v1
      kind: Pod
      metadata: {name: shop-web}
      spec:
        containers: [{name: main, image: busybox, args: [again]}]
