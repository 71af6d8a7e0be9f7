package main

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
)

// setUpAdmission serves a webhook that gives each pod a sidecar.
func setUpAdmission(manager ctrl.Manager) error {
	return ctrl.NewWebhookManagedBy(manager, &corev1.Pod{}).WithDefaulter(injector{}).Complete()
}

type injector struct{}

func (injector) Default(_ context.Context, pod *corev1.Pod) error {
	if pod.Labels == nil {
		pod.Labels = map[string]string{}
	}
	pod.Labels["injected"] = "true"
	for i := range pod.Spec.Containers {
		container := &pod.Spec.Containers[i]
		container.Env = append(container.Env, corev1.EnvVar{Name: "AGENT", Value: "localhost:4317"})
	}
	pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: "agent", Image: "agent:1"})
	return nil
}
