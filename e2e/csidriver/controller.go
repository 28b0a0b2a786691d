//go:build linux

package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// A volume is a folder of the pool with "files", "disk" (whose length is the volume's size) and,
// while it is attached, "node".
type volume string

func (v volume) path(name string) string { return filepath.Join(string(v), name) }

func (v volume) size() int64 {
	info, err := os.Stat(v.path("disk"))
	if err != nil {
		return 0
	}
	return info.Size()
}

func (v volume) node() string {
	text, _ := os.ReadFile(v.path("node"))
	return string(text)
}

func (v volume) make(size int64) error {
	return errors.Join(os.MkdirAll(v.path("files"), 0o755), os.WriteFile(v.path("disk"), nil, 0o600), os.Truncate(v.path("disk"), size))
}

var errIncomplete = status.Error(codes.InvalidArgument, "a required field is missing")

// find checks a request, of which complete says whether it has its other required fields.
func (d *driver) find(id string, complete bool) (volume, error) {
	v := volume(filepath.Join(d.pool, "volume-"+strings.ReplaceAll(id, "/", "")))
	switch {
	case id == "" || !complete:
		return v, errIncomplete
	case !exists(string(v)):
		return v, status.Errorf(codes.NotFound, "there is no volume %s", id)
	}
	return v, nil
}

func missing(err error) bool { return status.Code(err) == codes.NotFound }

func (*driver) ControllerGetCapabilities(context.Context, *csi.ControllerGetCapabilitiesRequest) (*csi.ControllerGetCapabilitiesResponse, error) {
	answer := &csi.ControllerGetCapabilitiesResponse{}
	for _, kind := range []csi.ControllerServiceCapability_RPC_Type{
		csi.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME, csi.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME, csi.ControllerServiceCapability_RPC_EXPAND_VOLUME,
	} {
		answer.Capabilities = append(answer.Capabilities, &csi.ControllerServiceCapability{Type: &csi.ControllerServiceCapability_Rpc{Rpc: &csi.ControllerServiceCapability_RPC{Type: kind}}})
	}
	return answer, nil
}

func (d *driver) CreateVolume(_ context.Context, r *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	id, size := fmt.Sprintf("%.8x", sha256.Sum256([]byte(r.Name))), cmp.Or(r.CapacityRange.GetRequiredBytes(), 1<<20)
	v, err := d.find(id, r.Name != "" && len(r.VolumeCapabilities) > 0)
	if missing(err) {
		err = v.make(size)
	} else if err == nil && v.size() != size {
		err = status.Error(codes.AlreadyExists, "the volume exists with another size")
	}
	return &csi.CreateVolumeResponse{Volume: &csi.Volume{VolumeId: id, CapacityBytes: size, VolumeContext: r.Parameters}}, err
}

func (d *driver) DeleteVolume(_ context.Context, r *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	v, err := d.find(r.VolumeId, true)
	if err == nil && v.node() != "" {
		err = status.Error(codes.FailedPrecondition, "the volume is attached")
	} else if err == nil || missing(err) {
		err = os.RemoveAll(string(v))
	}
	return &csi.DeleteVolumeResponse{}, err
}

func (d *driver) ValidateVolumeCapabilities(_ context.Context, r *csi.ValidateVolumeCapabilitiesRequest) (*csi.ValidateVolumeCapabilitiesResponse, error) {
	_, err := d.find(r.VolumeId, len(r.VolumeCapabilities) > 0)
	return &csi.ValidateVolumeCapabilitiesResponse{Confirmed: &csi.ValidateVolumeCapabilitiesResponse_Confirmed{VolumeCapabilities: r.VolumeCapabilities}}, err
}

func (d *driver) ControllerPublishVolume(_ context.Context, r *csi.ControllerPublishVolumeRequest) (*csi.ControllerPublishVolumeResponse, error) {
	v, err := d.find(r.VolumeId, r.NodeId != "" && r.VolumeCapability != nil)
	switch {
	case err != nil:
	case !exists(filepath.Join(d.pool, "node-"+r.NodeId)):
		err = status.Errorf(codes.NotFound, "there is no node %s", r.NodeId)
	case v.node() != "" && v.node() != r.NodeId:
		err = status.Errorf(codes.FailedPrecondition, "the volume is attached to %s", v.node())
	default:
		err = os.WriteFile(v.path("node"), []byte(r.NodeId), 0o644)
	}
	return &csi.ControllerPublishVolumeResponse{PublishContext: map[string]string{"port": r.NodeId}}, err
}

func (d *driver) ControllerUnpublishVolume(_ context.Context, r *csi.ControllerUnpublishVolumeRequest) (*csi.ControllerUnpublishVolumeResponse, error) {
	v, err := d.find(r.VolumeId, true)
	switch {
	case missing(err):
		err = nil
	case err == nil && exists(v.path("staged")):
		err = status.Error(codes.FailedPrecondition, "the volume is still staged")
	case err == nil && (r.NodeId == "" || r.NodeId == v.node()):
		err = os.RemoveAll(v.path("node"))
	}
	return &csi.ControllerUnpublishVolumeResponse{}, err
}

func (d *driver) ControllerExpandVolume(_ context.Context, r *csi.ControllerExpandVolumeRequest) (*csi.ControllerExpandVolumeResponse, error) {
	v, err := d.find(r.VolumeId, r.CapacityRange != nil)
	if err == nil {
		err = os.Truncate(v.path("disk"), max(v.size(), r.CapacityRange.RequiredBytes))
	}
	return &csi.ControllerExpandVolumeResponse{CapacityBytes: v.size(), NodeExpansionRequired: true}, err
}
