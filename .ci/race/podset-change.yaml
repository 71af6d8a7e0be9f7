apiVersion: trueup.dev/v1alpha1
kind: PodSet
metadata:
  name: web
spec:
  replicas: 1
