apiVersion: example.com/v2
kind: Cache
metadata: {name: sessions}
spec: {replicas: 1, server: {memoryMib: 256, evicts: true}}
---
apiVersion: example.com/v1
kind: Backup
metadata: {name: nightly}
spec: {cache: sessions}
