writes:
- request: create secrets/login
  code: 201
  body:
    apiVersion: v1
    kind: Secret
    metadata:
      annotations:
        trueup.dev/child: fpfvbjh99j
        trueup.dev/root: Database.example.com default/orders
      name: login
      namespace: default
      ownerReferences:
      - apiVersion: example.com/v1
        blockOwnerDeletion: true
        controller: true
        kind: Database
        name: orders
        uid: a90654b9-414d-4c36-83d2-8fedf7e44386
    stringData:
      password: (hidden)
events:
- "Warning Weak: the password is short"
status:
  resizes: 0
  size: 1
action: requeue after 5s
