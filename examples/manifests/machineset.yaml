# Its Machines become ready once a provider runs: cargo run --example machine_provider
apiVersion: trueup.dev/v1alpha1
kind: MachineSet
metadata:
  name: workers
spec:
  replicas: 3
  minReadySeconds: 10
  deletePolicy: Oldest
  selector:
    matchLabels:
      pool: workers
  template:
    metadata:
      labels:
        pool: workers
    spec:
      providerSpec:
        size: large
