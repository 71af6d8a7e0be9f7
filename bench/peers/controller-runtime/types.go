package main

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func addTypes(scheme *runtime.Scheme) {
	version := schema.GroupVersion{Group: "trueup.dev", Version: "v1alpha1"}
	scheme.AddKnownTypes(version, &PodSet{}, &PodSetList{}, &PodHealthySet{}, &PodHealthySetList{})
	metav1.AddToGroupVersion(scheme, version)
	version = schema.GroupVersion{Group: "bench.trueup.dev", Version: "v1"}
	scheme.AddKnownTypes(version, &Website{}, &WebsiteList{})
	metav1.AddToGroupVersion(scheme, version)
}

// PodSet asks for a number of pods.
type PodSet struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec struct {
		Replicas int32                   `json:"replicas"`
		Template *corev1.PodTemplateSpec `json:"template,omitempty"`
	} `json:"spec"`
	Status PodSetStatus `json:"status"`
}

type PodSetStatus struct {
	ObservedGeneration int64    `json:"observedGeneration"`
	Replicas           int32    `json:"replicas"`
	ReadyReplicas      int32    `json:"readyReplicas"`
	Selector           string   `json:"selector"`
	PodNames           []string `json:"podNames,omitempty"`
}

type PodSetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`

	Items []PodSet `json:"items"`
}

// PodHealthySet reports how many of the pods under a selector are ready.
type PodHealthySet struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec struct {
		Selector metav1.LabelSelector `json:"selector"`
	} `json:"spec"`
	Status PodHealthySetStatus `json:"status"`
}

type PodHealthySetStatus struct {
	ObservedGeneration int64 `json:"observedGeneration"`
	TotalPods          int32 `json:"totalPods"`
	ReadyPods          int32 `json:"readyPods"`
}

type PodHealthySetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`

	Items []PodHealthySet `json:"items"`
}

func (in *PodSet) DeepCopyObject() runtime.Object {
	out := *in
	in.ObjectMeta.DeepCopyInto(&out.ObjectMeta)
	out.Spec.Template = in.Spec.Template.DeepCopy()
	out.Status.PodNames = slices.Clone(in.Status.PodNames)
	return &out
}

func (in *PodHealthySet) DeepCopyObject() runtime.Object {
	out := *in
	in.ObjectMeta.DeepCopyInto(&out.ObjectMeta)
	in.Spec.Selector.DeepCopyInto(&out.Spec.Selector)
	return &out
}

func (in *PodSetList) DeepCopyObject() runtime.Object {
	return &PodSetList{in.TypeMeta, *in.ListMeta.DeepCopy(), copyItems(in.Items)}
}

func (in *PodHealthySetList) DeepCopyObject() runtime.Object {
	return &PodHealthySetList{in.TypeMeta, *in.ListMeta.DeepCopy(), copyItems(in.Items)}
}

func copyItems[T any, P interface {
	*T
	runtime.Object
}](items []T) []T {
	out := make([]T, len(items))
	for i := range items {
		out[i] = *P(&items[i]).DeepCopyObject().(P)
	}
	return out
}
