package persistent

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	mountutils "k8s.io/mount-utils"
)

// nfs is mounted for each pod, through the machine's mount.nfs.
type nfs struct{ filesystem }

func (nfs) places(u *use) (staging, target string) { return "", u.podPath("kubernetes.io~nfs") }

func (nfs) prepare(_ context.Context, u *use) (traits, error) {
	if server := u.source.Spec.NFS.Server; strings.HasPrefix(server, "-") { // mount would take it for an option
		return traits{}, fmt.Errorf("%q is not the name of a server", server)
	}
	return traits{}, nil
}

func (nfs) stage(context.Context, *use) error                               { return nil }
func (nfs) unstage(context.Context, *use) error                             { return nil }
func (nfs) expand(_ context.Context, _ *use, _, _ *resource.Quantity) error { return nil }

func (nfs) publish(_ context.Context, u *use) (string, error) {
	if isMounted(u.target) {
		return u.target, nil
	}
	v, options := u.source.Spec.NFS, slices.Clone(u.source.Spec.MountOptions)
	server := v.Server
	if address, err := netip.ParseAddr(server); err == nil && address.Is6() {
		server = "[" + server + "]"
	}
	if u.source.ReadOnly() {
		options = append(options, "ro")
	}
	if err := os.MkdirAll(u.target, 0o750); err != nil {
		return "", err
	}
	return u.target, mounter().MountSensitiveWithoutSystemd(server+":"+v.Path, u.target, "nfs", options, nil)
}

// unpublish gives up on a server that has not answered for a minute.
func (nfs) unpublish(_ context.Context, u *use) error {
	if isMounted(u.target) {
		if forceful, ok := mountutils.New("").(mountutils.MounterForceUnmounter); ok {
			if err := forceful.UnmountWithForce(u.target, time.Minute); err != nil {
				return err
			}
		}
	}
	return removeMount(u.target)
}
