apiVersion: trueup.dev/v1alpha1
kind: PodHealthySet
metadata:
  name: web
spec:
  selector:
    matchLabels:
      app: web
    matchExpressions:
      - key: canary
        operator: DoesNotExist
