package volume

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/node/downward"
	"github.com/proa-project/proa/internal/node/source"
	"github.com/proa-project/proa/internal/object"
)

// projections serves projected volumes, and ConfigMap, Secret and downward API volumes, each of
// which is a projected volume with one source.
type projections struct{ manager *Manager }

func (projections) Name() string { return "kubernetes.io~projected" }

func (p projections) Open(spec Spec) Volume {
	v := &projected{manager: p.manager, spec: spec}
	var mode *int32
	var only corev1.VolumeProjection
	switch {
	case spec.Projected != nil:
		mode, v.sources = spec.Projected.DefaultMode, spec.Projected.Sources
	case spec.ConfigMap != nil:
		s := spec.ConfigMap
		mode, v.onDisk = s.DefaultMode, true
		only.ConfigMap = &corev1.ConfigMapProjection{LocalObjectReference: s.LocalObjectReference, Items: s.Items, Optional: s.Optional}
	case spec.Secret != nil:
		s := spec.Secret
		mode = s.DefaultMode
		only.Secret = &corev1.SecretProjection{Name: s.SecretName, Items: s.Items, Optional: s.Optional}
	case spec.DownwardAPI != nil:
		mode = spec.DownwardAPI.DefaultMode
		only.DownwardAPI = &corev1.DownwardAPIProjection{Items: spec.DownwardAPI.Items}
	default:
		return nil
	}
	if spec.Projected == nil {
		v.sources = []corev1.VolumeProjection{only}
	}
	v.mode = ptr.Deref(mode, corev1.ProjectedVolumeSourceDefaultMode)
	v.credentials = make([]credential, len(v.sources))
	return v
}

type projected struct {
	manager     *Manager
	spec        Spec
	sources     []corev1.VolumeProjection
	mode        int32
	onDisk      bool
	credentials []credential // by source
}

func (v *projected) SetUp(ctx context.Context, pod *corev1.Pod) (Mounted, error) {
	dir := v.spec.Dir
	if !v.onDisk {
		podDir, err := v.manager.memory.podDir(pod.UID)
		if err != nil {
			return Mounted{}, err
		}
		dir = filepath.Join(podDir, v.spec.Name)
	}
	mounted := Mounted{Path: dir, ReadOnly: true, Managed: true, Local: v.onDisk}
	_, absent := os.Lstat(filepath.Join(dir, dataLink))

	files := payload{}
	var errs, stale []error
	for i := range v.sources {
		err := v.project(ctx, pod, i, files)
		if held := &v.credentials[i]; err != nil && time.Now().Before(held.expires) {
			stale = append(stale, err) // the files have the credential that is still good
		} else if err != nil {
			errs = append(errs, err)
		} else {
			mounted.RefreshAt = sooner(mounted.RefreshAt, held.refreshAt)
		}
	}
	err := errors.Join(errs...)
	if err == nil && absent != nil {
		if err = os.MkdirAll(dir, 0o750); err == nil {
			err = shareDir(dir, 0o777, fsGroup(pod))
		}
	}
	if err == nil {
		err = writeAtomically(dir, files, fsGroup(pod))
	}
	if err != nil && absent != nil {
		return Mounted{}, err
	}
	return mounted, errors.Join(append(stale, err)...)
}

// project adds the files of source i.
func (v *projected) project(ctx context.Context, pod *corev1.Pod, i int, files payload) error {
	switch s := &v.sources[i]; {
	case s.ConfigMap != nil:
		optional := ptr.Deref(s.ConfigMap.Optional, false)
		found, err := source.Get(ctx, v.spec.Sources, client.ConfigMaps, object.Key{Namespace: pod.Namespace, Name: s.ConfigMap.Name})
		if err != nil {
			return source.Missing(err, "configmap", s.ConfigMap.Name, optional)
		}
		data := make(map[string][]byte, len(found.Data)+len(found.BinaryData))
		for key, text := range found.Data {
			data[key] = []byte(text)
		}
		maps.Copy(data, found.BinaryData)
		return v.projectKeys(files, data, s.ConfigMap.Items, optional, "configmap references non-existent config key")
	case s.Secret != nil:
		optional := ptr.Deref(s.Secret.Optional, false)
		found, err := source.Get(ctx, v.spec.Sources, client.Secrets, object.Key{Namespace: pod.Namespace, Name: s.Secret.Name})
		if err != nil {
			return source.Missing(err, "secret", s.Secret.Name, optional)
		}
		return v.projectKeys(files, found.Data, s.Secret.Items, optional, "references non-existent secret key")
	case s.DownwardAPI != nil:
		return v.projectPod(files, pod, s.DownwardAPI.Items)
	case s.ServiceAccountToken != nil:
		held := &v.credentials[i]
		err := held.renewToken(ctx, v.spec.Sources.Client(), pod, s.ServiceAccountToken)
		v.addCredential(files, pod, s.ServiceAccountToken.Path, held.secret)
		return err
	case s.PodCertificate != nil:
		held := &v.credentials[i]
		err := held.renewCertificate(ctx, v.spec.Sources, v.manager.node(), pod, s.PodCertificate)
		v.addCredential(files, pod, s.PodCertificate.KeyPath, held.secret)
		v.addCredential(files, pod, s.PodCertificate.CertificateChainPath, held.chain)
		v.addCredential(files, pod, s.PodCertificate.CredentialBundlePath, held.secret+held.chain)
		return err
	case s.ClusterTrustBundle != nil:
		anchors, err := trustAnchors(ctx, v.spec.Sources, s.ClusterTrustBundle)
		v.addCredential(files, pod, s.ClusterTrustBundle.Path, anchors)
		return err
	}
	return nil
}

func (v *projected) add(files payload, path string, data []byte, mode *int32) {
	files[filepath.Clean(path)] = file{data, fs.FileMode(ptr.Deref(mode, v.mode)), -1}
}

func (v *projected) projectKeys(files payload, data map[string][]byte, items []corev1.KeyToPath, optional bool, complaint string) error {
	if len(items) == 0 {
		for key, value := range data {
			v.add(files, key, value, nil)
		}
	}
	for _, item := range items {
		if value, ok := data[item.Key]; ok {
			v.add(files, item.Path, value, item.Mode)
		} else if !optional {
			return fmt.Errorf("%s: %s", complaint, item.Key)
		}
	}
	return nil
}

func (v *projected) projectPod(files payload, pod *corev1.Pod, items []corev1.DownwardAPIVolumeFile) error {
	for _, item := range items {
		var text string
		var err error
		if item.FieldRef != nil {
			text, err = downward.Field(pod, item.FieldRef.FieldPath, downward.Addresses{})
		} else if item.ResourceFieldRef != nil {
			text, err = downward.Resource(pod, nil, item.ResourceFieldRef, v.manager.node().Status.Allocatable)
		}
		if err != nil {
			return err
		}
		v.add(files, item.Path, []byte(text), item.Mode)
	}
	return nil
}

// addCredential adds a file that only the pod's user and group can read, where those are known.
func (v *projected) addCredential(files payload, pod *corev1.Pod, path, text string) {
	if path == "" {
		return
	}
	f := file{[]byte(text), fs.FileMode(v.mode), soleUser(pod)}
	if f.owner >= 0 || fsGroup(pod) >= 0 {
		f.mode = 0o600
	}
	files[filepath.Clean(path)] = f
}

// soleUser returns the user that every container runs as, or -1.
func soleUser(pod *corev1.Pod) int {
	userOf := func(c *corev1.Container) int {
		if c.SecurityContext != nil && c.SecurityContext.RunAsUser != nil {
			return int(*c.SecurityContext.RunAsUser)
		}
		if pod.Spec.SecurityContext != nil && pod.Spec.SecurityContext.RunAsUser != nil {
			return int(*pod.Spec.SecurityContext.RunAsUser)
		}
		return -1
	}
	user := userOf(&pod.Spec.Containers[0])
	if everyContainer(pod, func(c *corev1.Container) bool { return userOf(c) == user }) {
		return user
	}
	return -1
}
