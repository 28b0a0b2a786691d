package main

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
)

// Website is some replicas of an image. config/crd.yaml has its schema.
type Website struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`
	Spec              WebsiteSpec   `json:"spec"`
	Status            WebsiteStatus `json:"status,omitzero"`
}

// WebsiteSpec is what a user asks for.
type WebsiteSpec struct {
	Image    string `json:"image"`
	Replicas *int32 `json:"replicas,omitempty"`
}

// WebsiteStatus is what the operator has seen.
type WebsiteStatus struct {
	ReadyReplicas int32 `json:"readyReplicas"`
}

// WebsiteList is a page of Websites.
type WebsiteList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []Website `json:"items"`
}

// DeepCopyObject implements runtime.Object.
func (w *Website) DeepCopyObject() runtime.Object {
	out := *w
	out.ObjectMeta = *w.DeepCopy()
	if w.Spec.Replicas != nil {
		out.Spec.Replicas = new(*w.Spec.Replicas)
	}
	return &out
}

// DeepCopyObject implements runtime.Object.
func (l *WebsiteList) DeepCopyObject() runtime.Object {
	out := &WebsiteList{l.TypeMeta, *l.DeepCopy(), slices.Clone(l.Items)}
	for i := range out.Items {
		out.Items[i] = *l.Items[i].DeepCopyObject().(*Website)
	}
	return out
}

func newScheme() (*runtime.Scheme, error) {
	s, version := runtime.NewScheme(), schema.GroupVersion{Group: "example.com", Version: "v1"}
	s.AddKnownTypes(version, &Website{}, &WebsiteList{})
	metav1.AddToGroupVersion(s, version)
	return s, scheme.AddToScheme(s)
}
