# What the random requests are made of. An object is a kind's base with some of its pieces merged in.
metadata:
  - {labels: {tier: web}}
  - {labels: {tier: db, zone: a}}
  - {labels: {zone: b}}
  - {labels: {zone: "not valid"}}
  - {annotations: {note: one}}
  - {annotations: {note: two, example.com/by: me}}
  - {finalizers: [example.com/a]}
  - {finalizers: [example.com/b, example.com/a]}
  - {ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: x, uid: x, controller: true}]}
  - {ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: "y", uid: "y"}]}
  - {ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: z, uid: z, controller: true}]}

removals:
  - {metadata: {labels: {tier: null}}}
  - {metadata: {annotations: null}}
  - {metadata: {finalizers: null}}
  - {metadata: {finalizers: null}}

kinds:
  - path: /api/v1/configmaps
    base: {apiVersion: v1, kind: ConfigMap}
    pieces:
      - {data: {a: "1"}}
      - {data: {a: "2", b: ""}}
      - {data: {c: "3"}}
      - {data: {"no good": "3"}}
      - {data: {a: 1}}
      - {binaryData: {d: /wA=}}
      - {immutable: true}
      - {unknown: 1}
    strategic:
      - {data: {$patch: replace, e: "5"}}
      - {metadata: {$deleteFromPrimitiveList/finalizers: [example.com/a]}}
      - {metadata: {ownerReferences: [{$patch: delete, uid: x}]}}

  - path: /api/v1/secrets
    base: {apiVersion: v1, kind: Secret}
    fields: [type=Opaque]
    pieces:
      - {stringData: {a: one}}
      - {stringData: {b: two}}
      - {data: {a: dGhyZWU=}}
      - {type: example.com/other}

  - path: /api/v1/pods
    base: {apiVersion: v1, kind: Pod, spec: &pod {containers: [{name: main, image: "busybox:1"}]}}
    fields: [spec.nodeName=node, status.phase!=Running]
    pieces:
      - {spec: {nodeName: node}}
      - {spec: {nodeName: node, terminationGracePeriodSeconds: 10}}
      - {spec: {containers: [{name: main, image: "busybox:2"}]}}
      - {spec: {containers: [{name: main, image: nginx, resources: {limits: {cpu: 0.5, memory: 1024Mi}}}]}}
      - {spec: {containers: [{name: side, image: envoy, ports: [{containerPort: 80}]}]}}
      - {spec: {serviceAccountName: robot, hostNetwork: false}}
    statuses:
      - {phase: Running, conditions: [{type: Ready, status: "True"}]}
      - {phase: Succeeded}
      - {conditions: [{type: example.com/Gate, status: "False"}]}

  - path: /api/v1/services
    base: {apiVersion: v1, kind: Service, spec: {selector: {app: web}, ports: [{name: http, port: 80}]}}
    pieces:
      - {spec: {ports: [{name: http, port: 80, targetPort: web}]}}
      - {spec: {ports: [{name: dns, port: 53, protocol: UDP}, {name: http, port: 80}]}}
      - {spec: {ports: [{name: http, port: 8080}]}}
      - {spec: {selector: {app: db}}}
      - {spec: {clusterIP: None}}
      - {spec: {type: NodePort}}
      - {spec: {type: ClusterIP}}
      - {spec: {sessionAffinity: ClientIP}}
    statuses:
      - {conditions: [{type: Up, status: "True", reason: Why, message: "", lastTransitionTime: "2026-01-01T00:00:00Z"}]}

  - path: /api/v1/persistentvolumeclaims
    base: {apiVersion: v1, kind: PersistentVolumeClaim, spec: &claim {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1.5Gi}}}}
    pieces:
      - {spec: {resources: {requests: {storage: 2000M}}}}
      - {spec: {accessModes: [ReadWriteMany]}}

  - path: /apis/apps/v1/deployments
    base:
      apiVersion: apps/v1
      kind: Deployment
      spec: &workload {selector: {matchLabels: {app: web}}, template: {metadata: {labels: {app: web}}, spec: *pod}}
    scales: true
    pieces:
      - {spec: {replicas: 0}}
      - {spec: {replicas: 3}}
      - {spec: {replicas: -1}}
      - {spec: {paused: true, minReadySeconds: 0}}
      - {spec: {strategy: {type: Recreate}}}
      - {spec: {selector: {matchLabels: {app: db}}, template: {metadata: {labels: {app: db}}}}}
      - {spec: {template: {metadata: {labels: {hash: "not valid"}}}}}
      - {spec: {template: {metadata: {annotations: {hash: "1"}}}}}
      - {spec: {template: {spec: {containers: [{name: main, image: nginx, env: [{name: A, value: "1"}, {name: B}]}]}}}}
      - {spec: {template: {spec: {containers: [{name: main, image: nginx, env: [{name: C}, {name: B, value: b}, {name: A}]}]}}}}
      - {spec: {template: {spec: {containers: [{name: side, image: envoy, readinessProbe: {httpGet: {port: 80}}}]}}}}
      - {spec: {template: {spec: {volumes: [{name: settings, configMap: {name: a}}], nodeSelector: {disk: ssd}}}}}
    strategic:
      - {spec: {strategy: {$retainKeys: [type], type: Recreate}}}
      - {spec: {template: {spec: {containers: [{$patch: delete, name: side}]}}}}
      - {spec: {template: {spec: {containers: [{$patch: replace}, {name: only, image: redis}]}}}}
      - {spec: {template: {spec: {$setElementOrder/containers: [{name: main}, {name: side}], containers: [{name: side, image: envoy}]}}}}
    statuses:
      - {replicas: 2, readyReplicas: 1}
      - {observedGeneration: 1, conditions: [{type: Available, status: "True"}]}

  - path: /apis/apps/v1/statefulsets
    base: {apiVersion: apps/v1, kind: StatefulSet, spec: *workload}
    scales: true
    pieces:
      - {spec: {replicas: 2}}
      - {spec: {serviceName: web}}
      - {spec: {updateStrategy: {type: OnDelete}}}
      - {spec: {template: {spec: {containers: [{name: main, image: nginx}]}}}}
      - {spec: {volumeClaimTemplates: [{metadata: {name: data}, spec: *claim}]}}
    statuses:
      - {replicas: 1}

  - path: /apis/batch/v1/jobs
    base: {apiVersion: batch/v1, kind: Job, spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: busybox}]}}}}
    pieces:
      - {spec: {parallelism: 2}}
      - {spec: {completions: 3}}
      - {spec: {suspend: true}}
      - {spec: {template: {spec: {nodeSelector: {disk: ssd}}}}}
      - {spec: {ttlSecondsAfterFinished: 0}}
      - {spec: {template: {metadata: {labels: {app: batch}}}}}
      - {spec: {template: {spec: {restartPolicy: Always}}}}

  - path: /apis/coordination.k8s.io/v1/leases
    base: {apiVersion: coordination.k8s.io/v1, kind: Lease}
    pieces:
      - {spec: {holderIdentity: a, renewTime: "2026-01-02T03:04:05.000120Z"}}
      - {spec: {holderIdentity: ""}}
      - {spec: {leaseTransitions: 0}}

  - &widgets
    path: /apis/example.com/v1/widgets
    base: {apiVersion: example.com/v1, kind: Widget, spec: {colour: red}}
    fields: [spec.colour=red, spec.host=a]
    scales: true
    pieces:
      - {spec: {replicas: 3}}
      - {spec: {replicas: 10}}
      - {spec: {replicas: three}}
      - {spec: {colour: blue}}
      - {spec: {colour: green}}
      - {spec: {host: web}}
      - {spec: {host: WEB}}
      - {spec: {class: a}}
      - {spec: {class: b}}
      - {spec: {port: http}}
      - {spec: {limits: {low: 1}}}
      - {spec: {limits: {high: 0}}}
      - {spec: {ports: [{name: a}, {name: b, number: 81}]}}
      - {spec: {ports: [{name: c}, {name: b, open: true}, {name: a, number: 1}]}}
      - {spec: {ports: [{name: d}]}}
      - {spec: {tags: [x, z]}}
      - {spec: {tags: [w, x]}}
      - {spec: {args: [one]}}
      - {spec: {args: [one, two, three]}}
      - {spec: {env: {A: "1"}}}
      - {spec: {env: {A: "2", B: "3"}}}
      - {spec: {whole: {a: 1}}}
      - {spec: {whole: {b: 2}}}
      - {spec: {free: {deep: {a: 1}, list: [1]}}}
      - {spec: {free: {deep: {b: 2}}}}
      - {spec: {unknown: 1}}
    statuses:
      - {replicas: 2, selector: app=web}
      - {conditions: [{type: Ready, status: "True"}]}
      - {conditions: [{type: Ready, status: "False"}, {type: Other}]}
      - {unknown: 1}
  - *widgets

  - path: /apis/example.com/v1/gadgets
    base: {apiVersion: example.com/v1, kind: Gadget}
    pieces:
      - {spec: {a: 1}}
      - {spec: {a: 2, b: {c: [1, 2]}}}
      - {status: {phase: Up}}
      - {other: true}
