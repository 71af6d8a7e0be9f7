# The operator looks up its own pod, to learn its image.
apiVersion: v1
kind: Pod
metadata: {name: operator}
spec:
  containers: [{name: percona-xtradb-cluster-operator, image: "operator:1"}]
