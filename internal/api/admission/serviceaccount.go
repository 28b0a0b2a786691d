package admission

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/storage/names"

	"github.com/proa-project/proa/internal/pods"
)

const (
	tokenVolumePrefix = "kube-api-access-"
	tokenMountPath    = "/var/run/secrets/kubernetes.io/serviceaccount"
)

// serviceAccounts gives a pod its account's token and pull secrets.
func (b builtIn) serviceAccounts() admission.Interface {
	return &rule[*corev1.Pod]{resource: podsResource, on: onCreate,
		mutate: func(_ context.Context, w write[*corev1.Pod]) error {
			spec := &w.Object.Spec
			if pods.Mirror(w.Object) {
				return nil
			}
			spec.ServiceAccountName = cmp.Or(spec.ServiceAccountName, "default")
			spec.DeprecatedServiceAccount = spec.ServiceAccountName
			account, err := b.accountOf(w.Object)
			if err != nil {
				return err
			}
			if mount := cmp.Or(spec.AutomountServiceAccountToken, account.AutomountServiceAccountToken); mount == nil || *mount {
				mountToken(spec)
			}
			if len(spec.ImagePullSecrets) == 0 {
				spec.ImagePullSecrets = slices.Clone(account.ImagePullSecrets)
			}
			return nil
		},
		validate: func(_ context.Context, w write[*corev1.Pod]) error {
			if pods.Mirror(w.Object) {
				return checkMirror(w.Object)
			}
			return nil
		}}
}

// accountOf takes the default account for granted. Its controller is about to make it, and clients
// that create a namespace and then a pod count on being too slow to notice the gap.
func (b builtIn) accountOf(pod *corev1.Pod) (*corev1.ServiceAccount, error) {
	name, accounts := pod.Spec.ServiceAccountName, corev1.Resource("serviceaccounts")
	if account := find[*corev1.ServiceAccount](b.store, accounts, pod.Namespace, name); account != nil {
		return account, nil
	}
	if name == "default" {
		return &corev1.ServiceAccount{}, nil
	}
	return nil, fmt.Errorf("error looking up service account %s/%s: %v", pod.Namespace, name, apierrors.NewNotFound(corev1.Resource("serviceaccount"), name))
}

func mountToken(spec *corev1.PodSpec) {
	existing := slices.IndexFunc(spec.Volumes, func(v corev1.Volume) bool { return strings.HasPrefix(v.Name, tokenVolumePrefix) })
	name := names.SimpleNameGenerator.GenerateName(tokenVolumePrefix)
	if existing >= 0 {
		name = spec.Volumes[existing].Name
	}
	mounted := false
	for c := range containersOf(spec) {
		if !slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.MountPath == tokenMountPath }) {
			c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: name, ReadOnly: true, MountPath: tokenMountPath})
			mounted = true
		}
	}
	if mounted && existing < 0 {
		spec.Volumes = append(spec.Volumes, corev1.Volume{Name: name, Projected: tokenProjection()})
	}
}

func tokenProjection() *corev1.ProjectedVolumeSource {
	return &corev1.ProjectedVolumeSource{
		DefaultMode: new(corev1.ProjectedVolumeSourceDefaultMode),
		Sources: []corev1.VolumeProjection{
			{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token", ExpirationSeconds: new(int64(3607))}},
			{ConfigMap: &corev1.ConfigMapProjection{
				Name:  "kube-root-ca.crt",
				Items: []corev1.KeyToPath{{Key: "ca.crt", Path: "ca.crt"}},
			}},
			{DownwardAPI: &corev1.DownwardAPIProjection{Items: []corev1.DownwardAPIVolumeFile{
				{Path: "namespace", FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: "metadata.namespace"}},
			}}},
		},
	}
}

// containersOf yields the init containers and then the others, to be read or edited.
func containersOf(spec *corev1.PodSpec) iter.Seq[*corev1.Container] {
	return func(yield func(*corev1.Container) bool) {
		for _, containers := range [...][]corev1.Container{spec.InitContainers, spec.Containers} {
			for i := range containers {
				if !yield(&containers[i]) {
					return
				}
			}
		}
	}
}

func checkMirror(pod *corev1.Pod) error {
	if pod.Spec.ServiceAccountName != "" {
		return errors.New("a mirror pod may not reference service accounts")
	}
	for ref := range pods.References(pod) {
		if ref.Resource == "secrets" {
			return errors.New("a mirror pod may not reference secrets")
		}
	}
	for _, v := range pod.Spec.Volumes {
		if v.Projected != nil && slices.ContainsFunc(v.Projected.Sources, func(p corev1.VolumeProjection) bool { return p.ServiceAccountToken != nil }) {
			return errors.New("a mirror pod may not use ServiceAccountToken volume projections")
		}
	}
	return nil
}

// mountableSecrets holds a pod to the secrets that its account lists, if the account asks for that.
func (b builtIn) mountableSecrets() admission.Interface {
	return &rule[*corev1.Pod]{resource: podsResource, subresources: []string{"", "ephemeralcontainers"}, on: onWrite,
		validate: func(_ context.Context, w write[*corev1.Pod]) error {
			if pods.Mirror(w.Object) || !w.creating() && w.GetSubresource() == "" {
				return nil
			}
			account, err := b.accountOf(w.Object)
			if err != nil {
				return err
			}
			if enforced, _ := strconv.ParseBool(account.Annotations["kubernetes.io/enforce-mountable-secrets"]); !enforced {
				return nil
			}
			for use, name := range secretUses(&w.Object.Spec, w.creating()) {
				if !slices.ContainsFunc(account.Secrets, func(s corev1.ObjectReference) bool { return s.Name == name }) {
					err := fmt.Errorf("%s secret.secretName=%q is not allowed because service account %s does not reference that secret", use, name, account.Name)
					if !w.creating() { // as upstream answers
						return &apierrors.StatusError{ErrStatus: metav1.Status{Status: metav1.StatusFailure, Code: http.StatusInternalServerError, Message: err.Error()}}
					}
					return err
				}
			}
			for i, pull := range w.Object.Spec.ImagePullSecrets {
				if w.creating() && !slices.Contains(account.ImagePullSecrets, pull) {
					return fmt.Errorf("imagePullSecrets[%d].name=%q is not allowed because service account %s does not reference that imagePullSecret", i, pull.Name, account.Name)
				}
			}
			return nil
		}}
}

// secretUses yields where a secret is mounted or read, and its name. A pod that exists can gain only ephemeral containers.
func secretUses(spec *corev1.PodSpec, creating bool) iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		more := true
		use := func(where, name string) { more = more && yield(where, name) }
		inContainer := func(role string, c *corev1.Container) {
			for _, v := range c.Env {
				if v.ValueFrom != nil && v.ValueFrom.SecretKeyRef != nil {
					use(fmt.Sprintf("%s %s with envVar %s referencing", role, c.Name, v.Name), v.ValueFrom.SecretKeyRef.Name)
				}
			}
			for _, from := range c.EnvFrom {
				if from.SecretRef != nil {
					use(fmt.Sprintf("%s %s with envFrom referencing", role, c.Name), from.SecretRef.Name)
				}
			}
		}
		for i := range spec.EphemeralContainers {
			inContainer("ephemeral container", (*corev1.Container)(&spec.EphemeralContainers[i].EphemeralContainerCommon))
		}
		if !creating {
			return
		}
		for _, v := range spec.Volumes {
			if v.Secret != nil {
				use("volume with", v.Secret.SecretName)
			}
		}
		for i := range spec.InitContainers {
			inContainer("init container", &spec.InitContainers[i])
		}
		for i := range spec.Containers {
			inContainer("container", &spec.Containers[i])
		}
	}
}
