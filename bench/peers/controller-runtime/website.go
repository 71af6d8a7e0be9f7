package main

import (
	"context"
	"crypto/rand"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// Website is the ordinary operator's custom resource.
type Website struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec struct {
		Image    string `json:"image"`
		Replicas int32  `json:"replicas"`
		Page     string `json:"page"`
	} `json:"spec"`
	Status struct {
		ReadyReplicas      int32              `json:"readyReplicas"`
		ObservedGeneration int64              `json:"observedGeneration"`
		Conditions         []metav1.Condition `json:"conditions"`
	} `json:"status"`
}

type WebsiteList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`

	Items []Website `json:"items"`
}

func (in *Website) DeepCopyObject() runtime.Object {
	out := *in
	in.ObjectMeta.DeepCopyInto(&out.ObjectMeta)
	out.Status.Conditions = slices.Clone(in.Status.Conditions)
	return &out
}

func (in *WebsiteList) DeepCopyObject() runtime.Object {
	return &WebsiteList{in.TypeMeta, *in.ListMeta.DeepCopy(), copyItems(in.Items)}
}

// websites keeps children with CreateOrUpdate, or applies each in every reconcile.
type websites struct {
	client.Client
	applies bool
}

func setUpWebsite(manager ctrl.Manager, applies bool) error {
	r := websites{manager.GetClient(), applies}
	return ctrl.NewControllerManagedBy(manager).
		For(&Website{}, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Owns(&corev1.Secret{}).
		Owns(&corev1.ConfigMap{}).
		Owns(&corev1.Service{}).
		Owns(&appsv1.Deployment{}).
		Complete(reconcile.AsReconciler(manager.GetClient(), r))
}

func (r websites) Reconcile(ctx context.Context, site *Website) (ctrl.Result, error) {
	labels := map[string]string{"bench.trueup.dev/website": site.Name}
	reference := corev1.LocalObjectReference{Name: site.Name}
	secret, pages, service, deployment := &corev1.Secret{}, &corev1.ConfigMap{}, &corev1.Service{}, &appsv1.Deployment{}
	children := []struct {
		object client.Object
		mutate func()
	}{
		{secret, func() {
			if secret.Data == nil {
				secret.Data = map[string][]byte{"password": []byte(rand.Text())}
			}
		}},
		{pages, func() { pages.Data = map[string]string{"index.html": site.Spec.Page} }},
		// Each sets only its own fields, so that the server's defaults make no difference.
		{service, func() {
			service.Spec.Selector = labels
			first(&service.Spec.Ports).Port = 80
		}},
		{deployment, func() {
			spec, pod := &deployment.Spec, &deployment.Spec.Template.Spec
			spec.Replicas, spec.Selector, spec.Template.Labels = &site.Spec.Replicas, &metav1.LabelSelector{MatchLabels: labels}, labels
			container, volume := first(&pod.Containers), first(&pod.Volumes)
			container.Name, container.Image, volume.Name = "web", site.Spec.Image, "pages"
			container.EnvFrom = []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: reference}}}
			container.VolumeMounts = []corev1.VolumeMount{{Name: "pages", MountPath: "/srv"}}
			if volume.ConfigMap == nil {
				volume.ConfigMap = &corev1.ConfigMapVolumeSource{}
			}
			volume.ConfigMap.Name = site.Name
		}},
	}
	for _, child := range children {
		child.object.SetNamespace(site.Namespace)
		child.object.SetName(site.Name)
		mutate := func() error {
			child.object.SetLabels(labels)
			child.mutate()
			return ctrl.SetControllerReference(site, child.object, r.Scheme())
		}
		var err error
		if r.applies && child.object != secret {
			err = r.apply(ctx, child.object, mutate)
		} else {
			_, err = ctrl.CreateOrUpdate(ctx, r.Client, child.object, mutate)
		}
		if err != nil {
			return ctrl.Result{}, err
		}
	}

	status := &site.Status
	ready := metav1.Condition{Type: "Ready", Status: "False", Reason: "RollingOut", ObservedGeneration: site.Generation}
	if deployment.Status.ReadyReplicas >= site.Spec.Replicas {
		ready.Status, ready.Reason = "True", "RolledOut"
	}
	if !meta.SetStatusCondition(&status.Conditions, ready) && status.ReadyReplicas == deployment.Status.ReadyReplicas {
		return ctrl.Result{}, nil
	}
	status.ReadyReplicas, status.ObservedGeneration = deployment.Status.ReadyReplicas, site.Generation
	return ctrl.Result{}, patchStatus(ctx, r.Client, site, status)
}

// apply leaves the server's answer in child.
func (r websites) apply(ctx context.Context, child client.Object, mutate func() error) error {
	if err := mutate(); err != nil {
		return err
	}
	kind, err := r.GroupVersionKindFor(child)
	if err != nil {
		return err
	}
	child.GetObjectKind().SetGroupVersionKind(kind)
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(child)
	if err != nil {
		return err
	}
	object := &unstructured.Unstructured{Object: fields}
	err = r.Apply(ctx, client.ApplyConfigurationFromUnstructured(object), client.FieldOwner("go"), client.ForceOwnership)
	if err != nil {
		return err
	}
	return runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, child)
}

// first is the first item of a list, which gets one if it is empty.
func first[T any](list *[]T) *T {
	if len(*list) == 0 {
		*list = make([]T, 1)
	}
	return &(*list)[0]
}
