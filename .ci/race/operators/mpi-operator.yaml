apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata: {name: sum}
spec:
  launcherCreationPolicy: WaitForWorkersReady
  runPolicy: {cleanPodPolicy: Running}
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          containers: [{name: launcher, image: sum}]
    Worker:
      replicas: $count
      template:
        spec:
          containers: [{name: worker, image: sum}]
