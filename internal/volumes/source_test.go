package volumes

import (
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestAnAzureFileGoesToItsCSIDriverWithTheSecretOfItsUser(t *testing.T) {
	inline, err := FromPod(&corev1.Pod{Namespace: "team"}, &corev1.Volume{
		Name: "data", AzureFile: &corev1.AzureFileVolumeSource{SecretName: "key", ShareName: "share", ReadOnly: true},
	})
	if err != nil {
		t.Fatal(err)
	}
	pv := &corev1.PersistentVolume{Name: "data"}
	pv.Spec.AzureFile = &corev1.AzureFilePersistentVolumeSource{SecretName: "key", ShareName: "share", ReadOnly: true}
	if _, err := FromVolume(pv); err == nil {
		t.Error("a volume with no namespace for its Secret was translated")
	}
	pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: "team"}
	shared := pv.DeepCopy()
	claimed, err := FromVolume(shared)
	if err != nil || !reflect.DeepEqual(shared, pv) {
		t.Fatalf("got %v, and left the volume as %v", err, shared)
	}
	want := &corev1.CSIPersistentVolumeSource{
		Driver: "file.csi.azure.com", VolumeHandle: "#key#share#data#team", ReadOnly: true, VolumeAttributes: map[string]string{"sharename": "share"},
		NodeStageSecretRef: &corev1.SecretReference{Namespace: "team", Name: "key"},
	}
	for _, s := range []*Source{inline, claimed} {
		if !reflect.DeepEqual(s.Spec.CSI, want) || s.Attacher() != want.Driver {
			t.Errorf("got %v, attached by %q", s.Spec, s.Attacher())
		}
	}
}
