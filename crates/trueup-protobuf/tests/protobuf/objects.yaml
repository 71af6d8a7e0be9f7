# At least one object of each kind that has a schema. A `status` is written after the create.
- apiVersion: v1
  kind: Pod
  metadata:
    name: busy
    labels: {app: web, empty: ""}
    annotations: {note: "<a href=\"x\">é\u2028</a>"}
    finalizers: [example.com/a, example.com/b]
    ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: owner, uid: "1", controller: false}]
  spec: &pod
    terminationGracePeriodSeconds: 0
    automountServiceAccountToken: false
    securityContext: {runAsUser: 0, supplementalGroups: [0, 2147483647]}
    tolerations: [{operator: Exists, effect: NoExecute, tolerationSeconds: -1}]
    affinity:
      podAntiAffinity:
        requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone, labelSelector: {}}]
    volumes:
      - {name: scratch, emptyDir: {sizeLimit: 1.5Gi}}
      - {name: config, projected: {sources: [{configMap: {name: config, optional: false}}]}}
      - {name: claim, ephemeral: {volumeClaimTemplate: {spec: &claim {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1e9}}}}}}
    containers:
      - name: main
        image: busybox
        args: ["", a]
        env: [{name: A, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}, {name: B}]
        resources: {limits: {cpu: "0.5", memory: 64Mi}}
        livenessProbe: {httpGet: {port: http}}
        readinessProbe: {tcpSocket: {port: 80}}
        startupProbe: {grpc: {port: 81}}
  status:
    phase: Running
    startTime: "1969-12-31T23:59:59Z"
    conditions: [{type: Ready, status: "True", lastTransitionTime: "2026-01-02T03:04:05Z"}]
    containerStatuses:
      - {name: main, ready: false, restartCount: 0, image: busybox, imageID: "", lastState: {terminated: {exitCode: -1}}}
- {apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {a: ""}, binaryData: {b: /wA=, c: ""}, immutable: false}
- {apiVersion: v1, kind: Endpoints, metadata: {name: a}, subsets: [{addresses: [{ip: 10.0.0.1}], ports: [{port: 80}]}]}
- {apiVersion: v1, kind: Event, metadata: {name: a}, involvedObject: {kind: Pod, namespace: default}, count: 2, firstTimestamp: "2026-01-02T03:04:05Z"}
- {apiVersion: v1, kind: LimitRange, metadata: {name: a}, spec: {limits: [{type: PersistentVolumeClaim, max: {storage: 1Ti}}]}}
- {apiVersion: v1, kind: Namespace, metadata: {name: a}}
- apiVersion: v1
  kind: Node
  metadata: {name: a}
  spec: {podCIDRs: [10.1.0.0/24], taints: [{key: a, effect: NoExecute, timeAdded: "2026-01-02T03:04:05Z"}]}
  status: {capacity: {cpu: "2"}, images: [{sizeBytes: 5000000000}], daemonEndpoints: {kubeletEndpoint: {Port: 10250}}}
- {apiVersion: v1, kind: PersistentVolume, metadata: {name: a}, spec: {accessModes: [ReadOnlyMany], capacity: {storage: 1Gi}, csi: {driver: a, volumeHandle: b}}}
- {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: a}, spec: *claim}
- {apiVersion: v1, kind: PodTemplate, metadata: {name: a}, template: &template {metadata: {labels: {app: web}}, spec: *pod}}
- {apiVersion: v1, kind: ReplicationController, metadata: {name: a}, spec: {replicas: 0, template: *template}}
- {apiVersion: v1, kind: ResourceQuota, metadata: {name: a}, spec: {hard: {pods: "5"}, scopes: [BestEffort]}}
- {apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {a: b, empty: ""}}
- {apiVersion: v1, kind: Service, metadata: {name: a}, spec: {ports: [{name: a, port: 80}, {name: b, port: 81, targetPort: http}]}}
- {apiVersion: v1, kind: ServiceAccount, metadata: {name: a}, imagePullSecrets: [{name: a}]}
- apiVersion: admissionregistration.k8s.io/v1
  kind: MutatingWebhookConfiguration
  metadata: {name: a}
  webhooks: &webhooks
    - name: a.example.com
      admissionReviewVersions: [v1]
      sideEffects: None
      clientConfig: {service: {namespace: default, name: none}, caBundle: /wA=}
      # No such resource exists, so the server never calls the webhook.
      rules: [{operations: [CREATE], apiGroups: [example.com], apiVersions: [v1], resources: [nothings]}]
- {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: a}, webhooks: *webhooks}
- {apiVersion: apps/v1, kind: ControllerRevision, metadata: {name: a}, revision: 0, data: {spec: {a: [1, 2.5, null]}}}
- {apiVersion: apps/v1, kind: DaemonSet, metadata: {name: a}, spec: {selector: &selector {matchLabels: {app: web}}, template: *template}}
- apiVersion: apps/v1
  kind: Deployment
  metadata: {name: a}
  spec: {selector: *selector, template: *template}
  status: {replicas: 1, conditions: [{type: Available, status: "False"}]}
- {apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: a}, spec: {selector: *selector, template: *template}}
- {apiVersion: apps/v1, kind: StatefulSet, metadata: {name: a}, spec: {selector: *selector, template: *template, volumeClaimTemplates: [{metadata: {name: data}, spec: *claim}]}}
- {apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: a}, spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}}}
- apiVersion: batch/v1
  kind: Job
  metadata: {name: a}
  spec: &job
    podFailurePolicy: {rules: [{action: FailJob, onExitCodes: {operator: In, values: [1, 42]}}]}
    template: {spec: {restartPolicy: Never, containers: [{name: main, image: busybox}]}}
- {apiVersion: batch/v1, kind: CronJob, metadata: {name: a}, spec: {schedule: "@daily", jobTemplate: {spec: *job}}}
- {apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: a}, spec: {holderIdentity: "", acquireTime: "2026-01-02T03:04:05.000000Z", renewTime: "2026-01-02T03:04:05.000120Z"}}
- {apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: a}, addressType: IPv4, endpoints: [{addresses: [10.0.0.1], conditions: {ready: false}}], ports: [{port: 80}]}
- {apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: empty}, addressType: IPv4, endpoints: []}
- {apiVersion: events.k8s.io/v1, kind: Event, metadata: {name: b}, eventTime: "2026-01-02T03:04:05.600000Z", type: Normal, action: a, reason: b, reportingController: example.com/c, reportingInstance: d, regarding: {kind: Pod, namespace: default}}
- {apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: a}, spec: {rules: [{host: a.example.com, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: a, port: {number: 80}}}}]}}]}}
- {apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: a}, spec: {controller: example.com/a, parameters: {kind: A, name: a}}}
- {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: a}, spec: {podSelector: {}, ingress: [{}, {ports: [{port: 80, endPort: 90}]}]}}
- {apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: a}, handler: a, overhead: {podFixed: {cpu: 1m}}}
- {apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: a}, spec: {maxUnavailable: 0, selector: *selector}, status: {disruptedPods: {a: "2026-01-02T03:04:05Z"}}}
- {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: a}, rules: []}
- {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: a}, roleRef: {kind: ClusterRole, name: a}}
- {apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: a}, rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]}
- {apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: a}, roleRef: {kind: Role, name: a}, subjects: [{kind: ServiceAccount, name: a}]}
- {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: a}, value: -5}
- {apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: a}, spec: {tokenRequests: [{audience: ""}]}}
- {apiVersion: storage.k8s.io/v1, kind: CSINode, metadata: {name: a}, spec: {drivers: [{name: a, nodeID: b}]}}
- {apiVersion: storage.k8s.io/v1, kind: CSIStorageCapacity, metadata: {name: a}, storageClassName: a, capacity: "0"}
- {apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: a}, provisioner: example.com/a, parameters: {a: b}}
- {apiVersion: storage.k8s.io/v1, kind: VolumeAttachment, metadata: {name: a}, spec: {attacher: a, nodeName: a, source: {persistentVolumeName: a}}}
