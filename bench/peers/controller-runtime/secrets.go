package main

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// secretSizes puts in each Website's status the size of the Secret that has its name.
type secretSizes struct {
	client.Client
	secrets client.Reader
}

// setUpSecrets caches and watches all Secrets, or with live, asks the server in each reconcile.
func setUpSecrets(manager ctrl.Manager, live bool) error {
	r := secretSizes{manager.GetClient(), manager.GetAPIReader()}
	controller := ctrl.NewControllerManagedBy(manager).
		For(&Website{}, builder.WithPredicates(predicate.GenerationChangedPredicate{}))
	if !live {
		r.secrets = manager.GetClient()
		controller = controller.Watches(&corev1.Secret{}, &handler.EnqueueRequestForObject{})
	}
	return controller.Complete(reconcile.AsReconciler(manager.GetClient(), r))
}

func (r secretSizes) Reconcile(ctx context.Context, site *Website) (ctrl.Result, error) {
	var secret corev1.Secret
	if err := r.secrets.Get(ctx, client.ObjectKeyFromObject(site), &secret); client.IgnoreNotFound(err) != nil {
		return ctrl.Result{}, err
	}
	size := int32(len(secret.Data["key"]))
	if site.Status.ReadyReplicas == size {
		return ctrl.Result{}, nil
	}
	patch := client.MergeFrom(site.DeepCopyObject().(*Website))
	site.Status.ReadyReplicas = size
	return ctrl.Result{}, r.Status().Patch(ctx, site, patch)
}
