package main

import (
	"reflect"

	admission "k8s.io/api/admissionregistration/v1"
	apps "k8s.io/api/apps/v1"
	autoscaling "k8s.io/api/autoscaling/v2"
	batch "k8s.io/api/batch/v1"
	coordination "k8s.io/api/coordination/v1"
	core "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	events "k8s.io/api/events/v1"
	networking "k8s.io/api/networking/v1"
	node "k8s.io/api/node/v1"
	policy "k8s.io/api/policy/v1"
	rbac "k8s.io/api/rbac/v1"
	scheduling "k8s.io/api/scheduling/v1"
	storage "k8s.io/api/storage/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
)

type kind struct {
	apiVersion string
	reflect.Type
}

// kinds lists what the table covers. Each needs an object in tests/protobuf/objects.yaml, with which the
// tests compare the two encodings on a real server.
func kinds() (all []kind) {
	add := func(apiVersion string, objects ...any) {
		for _, object := range objects {
			all = append(all, kind{apiVersion, reflect.TypeOf(object)})
		}
	}
	add("v1", core.Pod{}, core.ConfigMap{}, core.Endpoints{}, core.Event{}, core.LimitRange{},
		core.Namespace{}, core.Node{}, core.PersistentVolume{}, core.PersistentVolumeClaim{},
		core.PodTemplate{}, core.ReplicationController{}, core.ResourceQuota{}, core.Secret{},
		core.Service{}, core.ServiceAccount{}, meta.Status{})
	add("admissionregistration.k8s.io/v1", admission.MutatingWebhookConfiguration{},
		admission.ValidatingWebhookConfiguration{})
	add("apps/v1", apps.ControllerRevision{}, apps.DaemonSet{}, apps.Deployment{}, apps.ReplicaSet{},
		apps.StatefulSet{})
	add("autoscaling/v2", autoscaling.HorizontalPodAutoscaler{})
	add("batch/v1", batch.CronJob{}, batch.Job{})
	add("coordination.k8s.io/v1", coordination.Lease{})
	add("discovery.k8s.io/v1", discovery.EndpointSlice{})
	add("events.k8s.io/v1", events.Event{})
	add("meta.k8s.io/v1", meta.PartialObjectMetadata{})
	add("networking.k8s.io/v1", networking.Ingress{}, networking.IngressClass{}, networking.NetworkPolicy{})
	add("node.k8s.io/v1", node.RuntimeClass{})
	add("policy/v1", policy.PodDisruptionBudget{})
	add("rbac.authorization.k8s.io/v1", rbac.ClusterRole{}, rbac.ClusterRoleBinding{}, rbac.Role{},
		rbac.RoleBinding{})
	add("scheduling.k8s.io/v1", scheduling.PriorityClass{})
	add("storage.k8s.io/v1", storage.CSIDriver{}, storage.CSINode{}, storage.CSIStorageCapacity{},
		storage.StorageClass{}, storage.VolumeAttachment{})
	return all
}
