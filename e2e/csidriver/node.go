//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func (d *driver) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	return &csi.NodeGetInfoResponse{NodeId: d.node}, os.WriteFile(filepath.Join(d.pool, "node-"+d.node), nil, 0o644)
}

func (*driver) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	answer := &csi.NodeGetCapabilitiesResponse{}
	for _, kind := range []csi.NodeServiceCapability_RPC_Type{
		csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME, csi.NodeServiceCapability_RPC_GET_VOLUME_STATS, csi.NodeServiceCapability_RPC_EXPAND_VOLUME,
	} {
		answer.Capabilities = append(answer.Capabilities, &csi.NodeServiceCapability{Type: &csi.NodeServiceCapability_Rpc{Rpc: &csi.NodeServiceCapability_RPC{Type: kind}}})
	}
	return answer, nil
}

func mounted(path string) bool {
	is, _ := mountinfo.Mounted(path)
	return is
}

// bind makes the target, as a folder or a file like its source.
func bind(source, target string) error {
	info, err := os.Stat(source)
	switch {
	case err != nil || mounted(target):
		return err
	case info.IsDir():
		err = os.MkdirAll(target, 0o750)
	default:
		err = os.WriteFile(target, nil, 0o600)
	}
	return errors.Join(err, unix.Mount(source, target, "", unix.MS_BIND, ""))
}

func unbind(target string) error {
	if !mounted(target) {
		return nil
	}
	return unix.Unmount(target, 0)
}

// attachLoop returns a loop device that shows a file.
func attachLoop(file string) (string, error) {
	control, errControl := os.Open("/dev/loop-control")
	backing, errBacking := os.OpenFile(file, os.O_RDWR, 0)
	defer func() { _, _ = control.Close(), backing.Close() }()
	if err := errors.Join(errControl, errBacking); err != nil {
		return "", err
	}
	number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
	device := fmt.Sprint("/dev/loop", number)
	return device, errors.Join(err, orderLoop(device, unix.LOOP_SET_FD, int(backing.Fd())))
}

func orderLoop(device string, order uint, argument int) error {
	loop, err := os.OpenFile(device, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	return errors.Join(unix.IoctlSetInt(int(loop.Fd()), order, argument), loop.Close())
}

// device returns the loop device of a block volume that is staged, and otherwise "".
func (v volume) device() string {
	text, _ := os.ReadFile(v.path("staged"))
	return string(text)
}

func (d *driver) NodeStageVolume(_ context.Context, r *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	v, err := d.find(r.VolumeId, r.StagingTargetPath != "" && r.VolumeCapability != nil)
	device := v.device()
	switch {
	case err != nil:
	case v.node() != d.node || r.PublishContext["port"] != d.node:
		err = status.Error(codes.FailedPrecondition, "the volume is not attached to this node")
	case r.VolumeCapability.GetBlock() == nil:
		err = bind(v.path("files"), r.StagingTargetPath)
	case device == "":
		device, err = attachLoop(v.path("disk"))
	}
	if err == nil {
		err = os.WriteFile(v.path("staged"), []byte(device), 0o644)
	}
	return &csi.NodeStageVolumeResponse{}, err
}

func (d *driver) NodeUnstageVolume(_ context.Context, r *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	v, err := d.find(r.VolumeId, r.StagingTargetPath != "")
	if err == nil && v.device() != "" {
		err = orderLoop(v.device(), unix.LOOP_CLR_FD, 0)
	}
	if err == nil {
		err = errors.Join(unbind(r.StagingTargetPath), os.RemoveAll(v.path("staged")))
	}
	return &csi.NodeUnstageVolumeResponse{}, err
}

func (d *driver) NodePublishVolume(_ context.Context, r *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	v, err := d.find(r.VolumeId, r.TargetPath != "" && r.VolumeCapability != nil)
	switch {
	case missing(err) && r.VolumeContext["csi.storage.k8s.io/ephemeral"] == "true":
		err = errors.Join(os.MkdirAll(r.TargetPath, 0o755), os.WriteFile(filepath.Join(r.TargetPath, "greeting"), []byte(r.VolumeContext["greeting"]+"\n"), 0o644))
	case err != nil:
	case v.device() != "":
		err = bind(v.device(), r.TargetPath)
	case !mounted(r.StagingTargetPath):
		err = status.Error(codes.FailedPrecondition, "the volume is not staged")
	default:
		err = bind(r.StagingTargetPath, r.TargetPath)
	}
	return &csi.NodePublishVolumeResponse{}, err
}

func (d *driver) NodeUnpublishVolume(_ context.Context, r *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	if r.VolumeId == "" || r.TargetPath == "" {
		return nil, errIncomplete
	}
	err := unbind(r.TargetPath)
	if err == nil {
		err = os.RemoveAll(r.TargetPath)
	}
	return &csi.NodeUnpublishVolumeResponse{}, err
}

// findAt is find for a volume that is in use at path.
func (d *driver) findAt(id, path string) (volume, error) {
	v, err := d.find(id, path != "")
	if err == nil && !mounted(path) {
		err = status.Errorf(codes.NotFound, "the volume is not at %s", path)
	}
	return v, err
}

func (d *driver) NodeGetVolumeStats(_ context.Context, r *csi.NodeGetVolumeStatsRequest) (*csi.NodeGetVolumeStatsResponse, error) {
	v, err := d.findAt(r.VolumeId, r.VolumePath)
	return &csi.NodeGetVolumeStatsResponse{Usage: []*csi.VolumeUsage{{Unit: csi.VolumeUsage_BYTES, Total: v.size(), Available: v.size()}}}, err
}

func (d *driver) NodeExpandVolume(_ context.Context, r *csi.NodeExpandVolumeRequest) (*csi.NodeExpandVolumeResponse, error) {
	v, err := d.findAt(r.VolumeId, r.VolumePath)
	if err == nil && v.device() != "" {
		err = orderLoop(v.device(), unix.LOOP_SET_CAPACITY, 0)
	}
	return &csi.NodeExpandVolumeResponse{CapacityBytes: v.size()}, err
}
