apiVersion: agents.x-k8s.io/v1beta1
kind: Sandbox
metadata: {name: box}
spec:
  podTemplate:
    metadata:
      labels: {round: "$count"}
    spec:
      containers: [{name: agent, image: agent}]
  volumeClaimTemplates:
    - metadata: {name: home}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: $size}}
