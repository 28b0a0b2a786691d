//go:build linux

package main

import (
	"context"
	"log"
	"slices"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

const finalizer = "external-attacher/pool"

// runAttacher does the external attacher's part. It is no informer, which would back off for a minute
// when a test restarts the API again and again.
func (d *driver) runAttacher(ctx context.Context) error {
	config, err := rest.InClusterConfig()
	if err != nil {
		return err
	}
	config.QPS = -1
	api, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		// Each watch begins with all that exist.
		changes, err := api.StorageV1().VolumeAttachments().Watch(ctx, metav1.ListOptions{TimeoutSeconds: new(int64(10))})
		if err != nil {
			continue
		}
		for change := range changes.ResultChan() {
			if a, ok := change.Object.(*storagev1.VolumeAttachment); ok && a.Spec.Attacher == name && change.Type != watch.Deleted {
				if err := d.carryOut(ctx, api, a); err != nil {
					log.Printf("%s: %v", a.Name, err)
				}
			}
		}
	}
	return ctx.Err()
}

func (d *driver) carryOut(ctx context.Context, api kubernetes.Interface, a *storagev1.VolumeAttachment) (err error) {
	attachments := api.StorageV1().VolumeAttachments()
	if a.Status.Attached && a.DeletionTimestamp == nil {
		return nil
	}
	var pv *corev1.PersistentVolume
	if pv, err = api.CoreV1().PersistentVolumes().Get(ctx, *a.Spec.Source.PersistentVolumeName, metav1.GetOptions{}); err != nil {
		return err
	}
	if a.DeletionTimestamp != nil {
		request := &csi.ControllerUnpublishVolumeRequest{VolumeId: pv.Spec.CSI.VolumeHandle, NodeId: a.Spec.NodeName}
		if d.record("ControllerUnpublishVolume", request, func() { _, err = d.ControllerUnpublishVolume(ctx, request) }); err == nil {
			a.Finalizers = nil
			_, err = attachments.Update(ctx, a, metav1.UpdateOptions{})
		}
		return err
	}
	if !slices.Contains(a.Finalizers, finalizer) {
		a.Finalizers = append(a.Finalizers, finalizer)
		_, err = attachments.Update(ctx, a, metav1.UpdateOptions{})
		return err // the change brings it back
	}
	var answer *csi.ControllerPublishVolumeResponse
	request := &csi.ControllerPublishVolumeRequest{VolumeId: pv.Spec.CSI.VolumeHandle, NodeId: a.Spec.NodeName, VolumeCapability: &csi.VolumeCapability{}}
	d.record("ControllerPublishVolume", request, func() { answer, err = d.ControllerPublishVolume(ctx, request) })
	if a.Status = (storagev1.VolumeAttachmentStatus{Attached: true, AttachmentMetadata: answer.PublishContext}); err != nil {
		a.Status = storagev1.VolumeAttachmentStatus{AttachError: &storagev1.VolumeError{Message: err.Error()}}
	}
	_, err = attachments.UpdateStatus(ctx, a, metav1.UpdateOptions{})
	return err
}
