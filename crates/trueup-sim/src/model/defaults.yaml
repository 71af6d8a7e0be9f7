# The defaults of built-in types that depend on nothing else. OpenAPI has few of them.
admissionregistration.v1.MutatingWebhook:
  {failurePolicy: Fail, matchPolicy: Equivalent, namespaceSelector: {}, objectSelector: {}, timeoutSeconds: 10, reinvocationPolicy: Never}
admissionregistration.v1.RuleWithOperations: {scope: "*"}
admissionregistration.v1.ServiceReference: {port: 443}
admissionregistration.v1.ValidatingWebhook:
  {failurePolicy: Fail, matchPolicy: Equivalent, namespaceSelector: {}, objectSelector: {}, timeoutSeconds: 10}
apps.v1.DaemonSetSpec: {revisionHistoryLimit: 10}
apps.v1.DaemonSetUpdateStrategy: {type: RollingUpdate}
apps.v1.DeploymentSpec: {replicas: 1, revisionHistoryLimit: 10, progressDeadlineSeconds: 600}
apps.v1.DeploymentStrategy: {type: RollingUpdate}
apps.v1.ReplicaSetSpec: {replicas: 1}
apps.v1.RollingUpdateDaemonSet: {maxUnavailable: 1, maxSurge: 0}
apps.v1.RollingUpdateDeployment: {maxUnavailable: 25%, maxSurge: 25%}
apps.v1.RollingUpdateStatefulSetStrategy: {partition: 0}
apps.v1.StatefulSetPersistentVolumeClaimRetentionPolicy: {whenDeleted: Retain, whenScaled: Retain}
apps.v1.StatefulSetSpec:
  {replicas: 1, revisionHistoryLimit: 10, podManagementPolicy: OrderedReady, persistentVolumeClaimRetentionPolicy: {}}
autoscaling.v2.HorizontalPodAutoscalerSpec:
  minReplicas: 1
  metrics: [{type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 80}}}]
batch.v1.CronJobSpec: {concurrencyPolicy: Allow, suspend: false, successfulJobsHistoryLimit: 3, failedJobsHistoryLimit: 1}
core.v1.ConfigMapVolumeSource: {defaultMode: 420}
core.v1.Container: {terminationMessagePath: /dev/termination-log, terminationMessagePolicy: File}
core.v1.DownwardAPIVolumeSource: {defaultMode: 420}
core.v1.EndpointPort: {protocol: TCP}
core.v1.HTTPGetAction: {path: /, scheme: HTTP}
core.v1.HostPathVolumeSource: {type: ""}
core.v1.ObjectFieldSelector: {apiVersion: v1}
core.v1.PersistentVolumeClaimSpec: {volumeMode: Filesystem}
core.v1.PersistentVolumeClaimStatus: {phase: Pending}
core.v1.PersistentVolumeSpec: {persistentVolumeReclaimPolicy: Retain, volumeMode: Filesystem}
core.v1.PersistentVolumeStatus: {phase: Pending}
core.v1.PodSpec:
  {dnsPolicy: ClusterFirst, restartPolicy: Always, schedulerName: default-scheduler, securityContext: {}, terminationGracePeriodSeconds: 30}
core.v1.Probe: {timeoutSeconds: 1, periodSeconds: 10, successThreshold: 1, failureThreshold: 3}
core.v1.ProjectedVolumeSource: {defaultMode: 420}
core.v1.ResourceFieldSelector: {divisor: "0"}
core.v1.Secret: {type: Opaque}
core.v1.SecretVolumeSource: {defaultMode: 420}
core.v1.ServiceAccountTokenProjection: {expirationSeconds: 3600}
core.v1.ServiceSpec: {type: ClusterIP, sessionAffinity: None}
core.v1.NamespaceStatus: {phase: Active}
discovery.v1.EndpointPort: {name: "", protocol: TCP}
networking.v1.IngressClassParametersReference: {scope: Cluster}
networking.v1.NetworkPolicyPort: {protocol: TCP}
rbac.v1.RoleRef: {apiGroup: rbac.authorization.k8s.io}
scheduling.v1.PriorityClass: {preemptionPolicy: PreemptLowerPriority}
storage.v1.CSIDriverSpec:
  attachRequired: true
  fsGroupPolicy: ReadWriteOnceWithFSType
  podInfoOnMount: false
  requiresRepublish: false
  seLinuxMount: false
  storageCapacity: false
  volumeLifecycleModes: [Persistent]
storage.v1.StorageClass: {reclaimPolicy: Delete, volumeBindingMode: Immediate}

# Times that Go can't leave out.
apps.v1.DaemonSetCondition: &changed {lastTransitionTime: null}
apps.v1.DeploymentCondition: {lastTransitionTime: null, lastUpdateTime: null}
apps.v1.ReplicaSetCondition: *changed
apps.v1.StatefulSetCondition: *changed
batch.v1.JobCondition: &probed {lastProbeTime: null, lastTransitionTime: null}
core.v1.ContainerStateRunning: {startedAt: null}
core.v1.ContainerStateTerminated: {finishedAt: null, startedAt: null}
core.v1.Event: {eventTime: null, firstTimestamp: null, lastTimestamp: null}
core.v1.NodeCondition: {lastHeartbeatTime: null, lastTransitionTime: null}
core.v1.PersistentVolumeClaimCondition: *probed
core.v1.PodCondition: *probed
events.v1.Event: {deprecatedFirstTimestamp: null, deprecatedLastTimestamp: null, eventTime: null}
