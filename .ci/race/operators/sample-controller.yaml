apiVersion: samplecontroller.k8s.io/v1alpha1
kind: Foo
metadata: {name: foo}
spec: {deploymentName: foo, replicas: $count}
