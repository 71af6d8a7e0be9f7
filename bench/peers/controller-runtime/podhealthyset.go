package main

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

const (
	// labelIndex files a pod under each of its labels, and a set under one label that it requires.
	labelIndex = "label"
	// anyLabel is where the sets that require no particular label are filed.
	anyLabel = "*"
)

type podHealthySets struct {
	client.Client
	indexed bool
}

func setUpPodHealthySet(ctx context.Context, manager ctrl.Manager, indexed bool) error {
	if indexed {
		indexer := manager.GetFieldIndexer()
		if err := indexer.IndexField(ctx, &corev1.Pod{}, labelIndex, labelKeys); err != nil {
			return err
		}
		err := indexer.IndexField(ctx, &PodHealthySet{}, labelIndex, func(set client.Object) []string {
			return []string{requiredLabel(set.(*PodHealthySet))}
		})
		if err != nil {
			return err
		}
	}
	r := podHealthySets{manager.GetClient(), indexed}
	// No generation predicate: a reconcile that compared its counts with a stale status must run again.
	return ctrl.NewControllerManagedBy(manager).
		For(&PodHealthySet{}).
		Watches(&corev1.Pod{}, handler.EnqueueRequestsFromMapFunc(r.setsOf), builder.WithPredicates(affectsCounts)).
		Complete(reconcile.AsReconciler(manager.GetClient(), r))
}

var affectsCounts = predicate.Funcs{
	// Every set is reconciled once after the first list anyway.
	CreateFunc: func(e event.CreateEvent) bool { return !e.IsInInitialList },
	UpdateFunc: func(e event.UpdateEvent) bool {
		old, pod := e.ObjectOld.(*corev1.Pod), e.ObjectNew.(*corev1.Pod)
		return isReady(old) != isReady(pod) ||
			(old.DeletionTimestamp == nil) != (pod.DeletionTimestamp == nil) ||
			!maps.Equal(old.Labels, pod.Labels)
	},
}

func (r podHealthySets) Reconcile(ctx context.Context, set *PodHealthySet) (ctrl.Result, error) {
	selector, err := metav1.LabelSelectorAsSelector(&set.Spec.Selector)
	if err != nil {
		return ctrl.Result{}, reconcile.TerminalError(err)
	}
	options := []client.ListOption{
		client.InNamespace(set.Namespace), client.MatchingLabelsSelector{Selector: selector}, client.UnsafeDisableDeepCopy,
	}
	if key := requiredLabel(set); r.indexed && key != anyLabel {
		options = append(options, client.MatchingFields{labelIndex: key})
	}
	var pods corev1.PodList
	if err := r.List(ctx, &pods, options...); err != nil {
		return ctrl.Result{}, err
	}
	status := PodHealthySetStatus{ObservedGeneration: set.Generation}
	for i := range pods.Items {
		if pod := &pods.Items[i]; pod.DeletionTimestamp == nil {
			status.TotalPods++
			if isReady(pod) {
				status.ReadyPods++
			}
		}
	}
	if status == set.Status {
		return ctrl.Result{}, nil
	}
	return ctrl.Result{}, patchStatus(ctx, r.Client, set, status)
}

// setsOf finds the sets whose selector matches a pod.
func (r podHealthySets) setsOf(ctx context.Context, pod client.Object) (requests []ctrl.Request) {
	search := func(options ...client.ListOption) {
		var sets PodHealthySetList
		options = append(options, client.InNamespace(pod.GetNamespace()), client.UnsafeDisableDeepCopy)
		if err := r.List(ctx, &sets, options...); err != nil {
			ctrl.LoggerFrom(ctx).Error(err, "listing sets")
		}
		for i := range sets.Items {
			selector, err := metav1.LabelSelectorAsSelector(&sets.Items[i].Spec.Selector)
			if err == nil && selector.Matches(labels.Set(pod.GetLabels())) {
				requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(&sets.Items[i])})
			}
		}
	}
	if !r.indexed {
		search()
		return requests
	}
	for _, key := range append(labelKeys(pod), anyLabel) {
		search(client.MatchingFields{labelIndex: key})
	}
	return requests
}

func labelKeys(pod client.Object) []string {
	keys := make([]string, 0, len(pod.GetLabels())+1)
	for key, value := range pod.GetLabels() {
		keys = append(keys, key+"="+value)
	}
	return keys
}

func requiredLabel(set *PodHealthySet) string {
	required := set.Spec.Selector.MatchLabels
	if len(required) == 0 {
		return anyLabel
	}
	key := slices.Min(slices.Collect(maps.Keys(required)))
	return key + "=" + required[key]
}
