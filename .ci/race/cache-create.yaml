apiVersion: example.com/v2
kind: Cache
metadata: {name: sessions}
spec: {replicas: 2, server: {memoryMib: 256}}
