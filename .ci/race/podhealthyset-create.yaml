apiVersion: trueup.dev/v1alpha1
kind: PodHealthySet
metadata:
  name: web
spec:
  selector:
    matchLabels: {app: web}
---
apiVersion: v1
kind: Pod
metadata:
  name: web-0
  labels: {app: web}
spec:
  containers: [{name: main, image: busybox}]
