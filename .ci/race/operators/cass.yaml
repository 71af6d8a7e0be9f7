apiVersion: cassandra.datastax.com/v1beta1
kind: CassandraDatacenter
metadata: {name: dc}
spec:
  clusterName: ring
  serverType: cassandra
  serverVersion: 3.11.7
  size: $count
  managementApiAuth: {insecure: {}}
  storageConfig:
    cassandraDataVolumeClaimSpec:
      storageClassName: standard
      accessModes: [ReadWriteOnce]
      resources: {requests: {storage: $size}}
