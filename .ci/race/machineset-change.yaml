apiVersion: trueup.dev/v1alpha1
kind: MachineSet
metadata:
  name: workers
spec:
  replicas: 1
  selector:
    matchLabels: {pool: workers}
  template:
    metadata:
      labels: {pool: workers}
    spec:
      providerSpec: {size: large}
