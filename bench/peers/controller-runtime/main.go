// Command controller-runtime runs trueup's PodSet or PodHealthySet, written with controller-runtime.
//
// It finds its cluster through KUBECONFIG, and listens on no port but that of a pod webhook.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
)

var (
	controller     = flag.String("controller", "podset", "podset, podhealthyset, website, secrets or admission")
	index          = flag.Bool("index", false, "find pods and roots through field indexes")
	readYourWrites = flag.Bool("read-your-writes", false, "make reads wait until the cache shows earlier writes")
	trim           = flag.Bool("trim", false, "cache only the fields of a pod that the controllers read")
	apply          = flag.Bool("apply", false, "apply each of a Website's children in every reconcile")
	live           = flag.Bool("live", false, "get each Secret from the server, and cache none")
	workers        = flag.Int("workers", 16, "concurrent reconciles")
	leaderElect    = flag.Bool("leader-elect", false, "hold a Lease in the default namespace")
	port           = flag.Int("port", 9443, "the webhook's port on loopback")
	certificates   = flag.String("certificates", "", "the folder of the webhook's tls.crt and tls.key")
)

func main() {
	flag.Parse()
	ctrl.SetLogger(zap.New())
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run() error {
	scheme := runtime.NewScheme()
	addTypes(scheme)
	if err := errors.Join(corev1.AddToScheme(scheme), appsv1.AddToScheme(scheme)); err != nil {
		return err
	}
	cluster, err := ctrl.GetConfig()
	if err != nil {
		return err
	}
	cluster.QPS = -1

	caching := cache.Options{DefaultTransform: cache.TransformStripManagedFields()}
	if *trim {
		caching.ByObject = map[client.Object]cache.ByObject{&corev1.Pod{}: {Transform: trimPod}}
	}
	manager, err := ctrl.NewManager(cluster, ctrl.Options{
		Scheme:                  scheme,
		Cache:                   caching,
		Client:                  client.Options{Cache: &client.CacheOptions{EnableReadYourWritesConsistency: readYourWrites}},
		Controller:              config.Controller{MaxConcurrentReconciles: *workers},
		Metrics:                 metrics.Options{BindAddress: "0"},
		WebhookServer:           webhook.NewServer(webhook.Options{Host: "127.0.0.1", Port: *port, CertDir: *certificates}),
		LeaderElection:          *leaderElect,
		LeaderElectionID:        "controller-runtime-peer",
		LeaderElectionNamespace: "default",
	})
	if err != nil {
		return err
	}

	ctx := ctrl.SetupSignalHandler()
	switch *controller {
	case "podset":
		err = setUpPodSet(ctx, manager, *index)
	case "podhealthyset":
		err = setUpPodHealthySet(ctx, manager, *index)
	case "website":
		err = setUpWebsite(manager, *apply)
	case "secrets":
		err = setUpSecrets(manager, *live)
	case "admission":
		err = setUpAdmission(manager)
	default:
		err = fmt.Errorf("no controller is called %q", *controller)
	}
	if err != nil {
		return err
	}
	return manager.Start(ctx)
}

// trimPod is as small as a cached pod gets: the struct itself stays.
func trimPod(object any) (any, error) {
	if pod, ok := object.(*corev1.Pod); ok {
		status := corev1.PodStatus{Phase: pod.Status.Phase}
		if isReady(pod) {
			status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		}
		pod.ManagedFields, pod.Annotations, pod.Spec, pod.Status = nil, nil, corev1.PodSpec{}, status
	}
	return object, nil
}

func isReady(pod *corev1.Pod) bool {
	for i := range pod.Status.Conditions {
		if condition := &pod.Status.Conditions[i]; condition.Type == corev1.PodReady {
			return condition.Status == corev1.ConditionTrue
		}
	}
	return false
}
