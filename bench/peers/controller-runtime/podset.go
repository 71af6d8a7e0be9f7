package main

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

const (
	setLabel   = "trueup.dev/podset"
	ownerIndex = "controller.uid"
)

// podSets is the obvious reconciler: it counts the cached pods and makes up the difference.
type podSets struct {
	client.Client
	indexed bool
}

func setUpPodSet(ctx context.Context, manager ctrl.Manager, indexed bool) error {
	if indexed {
		err := manager.GetFieldIndexer().IndexField(ctx, &corev1.Pod{}, ownerIndex, func(pod client.Object) []string {
			if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
				return []string{string(owner.UID)}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return ctrl.NewControllerManagedBy(manager).
		For(&PodSet{}, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Owns(&corev1.Pod{}).
		Complete(reconcile.AsReconciler(manager.GetClient(), podSets{manager.GetClient(), indexed}))
}

func (r podSets) Reconcile(ctx context.Context, set *PodSet) (ctrl.Result, error) {
	if set.DeletionTimestamp != nil {
		return ctrl.Result{}, nil
	}
	pods, err := r.livePods(ctx, set)
	if err != nil {
		return ctrl.Result{}, err
	}
	want := int(set.Spec.Replicas)
	for len(pods) < want {
		pod := podFor(set)
		if err := ctrl.SetControllerReference(set, &pod, r.Scheme()); err != nil {
			return ctrl.Result{}, err
		}
		if err := r.Create(ctx, &pod); err != nil {
			return ctrl.Result{}, err
		}
		pods = append(pods, pod)
	}
	for i := range pods[want:] {
		if err := r.Delete(ctx, pods[want+i].DeepCopy()); client.IgnoreNotFound(err) != nil {
			return ctrl.Result{}, err
		}
	}

	status := PodSetStatus{ObservedGeneration: set.Generation, Replicas: int32(want), Selector: setLabel + "=" + set.Name}
	for i := range pods[:want] {
		status.PodNames = append(status.PodNames, pods[i].Name)
		if isReady(&pods[i]) {
			status.ReadyReplicas++
		}
	}
	slices.Sort(status.PodNames)
	if equality.Semantic.DeepEqual(status, set.Status) {
		return ctrl.Result{}, nil
	}
	return ctrl.Result{}, patchStatus(ctx, r.Client, set, status)
}

// livePods returns the set's pods, oldest first.
func (r podSets) livePods(ctx context.Context, set *PodSet) ([]corev1.Pod, error) {
	var members client.ListOption = client.MatchingLabels{setLabel: set.Name}
	if r.indexed {
		members = client.MatchingFields{ownerIndex: string(set.UID)}
	}
	var list corev1.PodList
	if err := r.List(ctx, &list, client.InNamespace(set.Namespace), members, client.UnsafeDisableDeepCopy); err != nil {
		return nil, err
	}
	pods := slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool {
		ended := pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
		return ended || pod.DeletionTimestamp != nil || !metav1.IsControlledBy(&pod, set)
	})
	slices.SortFunc(pods, func(a, b corev1.Pod) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	return pods, nil
}

func podFor(set *PodSet) corev1.Pod {
	template := set.Spec.Template.DeepCopy()
	if template == nil {
		sleeper := corev1.Container{Name: "main", Image: "busybox", Command: []string{"sleep", "3600"}}
		template = &corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{sleeper}}}
	}
	pod := corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Namespace, pod.GenerateName = set.Namespace, set.Name+"-"
	metav1.SetMetaDataLabel(&pod.ObjectMeta, setLabel, set.Name)
	return pod
}
