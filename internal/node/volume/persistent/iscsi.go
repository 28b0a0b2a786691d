package persistent

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
)

// The exit codes of iscsiadm for what is already so.
const (
	iscsiSessionExists = 15
	iscsiNoSuchObject  = 21
)

// iscsi logs in through open-iscsi. The volumes of one target share its sessions.
type iscsi struct {
	targets sync.Map // IQN → *target
}

type target struct {
	sync.Mutex
	// left has the volumes that have let go of the target, though their records may still exist.
	left map[corev1.UniqueVolumeName]bool
}

func (*iscsi) name() string { return "iscsi" }

func (i *iscsi) lock(iqn string) *target {
	found, _ := i.targets.LoadOrStore(iqn, &target{left: map[corev1.UniqueVolumeName]bool{}})
	t := found.(*target)
	t.Lock()
	return t
}

// portalsOf gives each portal its port.
func portalsOf(v *corev1.ISCSIPersistentVolumeSource) (portals []string) {
	for _, portal := range append([]string{v.TargetPortal}, v.Portals...) {
		if _, _, err := net.SplitHostPort(portal); err != nil {
			portal = net.JoinHostPort(strings.Trim(portal, "[]"), "3260")
		}
		if !slices.Contains(portals, portal) {
			portals = append(portals, portal)
		}
	}
	return portals
}

// interfaceOf names an interface of its own for a volume that has its own initiator name.
func interfaceOf(v *corev1.ISCSIPersistentVolumeSource) string {
	if v.InitiatorName == nil {
		return cmp.Or(v.ISCSIInterface, "default")
	}
	return fmt.Sprintf("proa-%.8x", sha256.Sum256([]byte(*v.InitiatorName+" "+v.IQN+" "+v.ISCSIInterface)))
}

// iscsiadm takes the exit codes in fine for success.
func iscsiadm(ctx context.Context, args []string, fine ...int) error {
	err := command(ctx, "iscsiadm", args...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && slices.Contains(fine, exit.ExitCode()) {
		return nil
	}
	if errors.Is(err, exec.ErrNotFound) {
		return fmt.Errorf("%w; install open-iscsi on this node", err)
	}
	return err
}

func nodeRecord(v *corev1.ISCSIPersistentVolumeSource, portal string, more ...string) []string {
	return append([]string{"-m", "node", "-p", portal, "-T", v.IQN, "-I", interfaceOf(v)}, more...)
}

// chap returns the arguments that put a Secret's values under a prefix, such as node.session, in a record.
func chap(prefix string, secret map[string]string) []string {
	args := []string{"-o", "update", "-n", prefix + ".auth.authmethod", "-v", "CHAP"}
	for _, field := range []string{"username", "password", "username_in", "password_in"} {
		if name := prefix + ".auth." + field; secret[name] != "" {
			args = append(args, "-n", name, "-v", secret[name])
		}
	}
	return args
}

// connect succeeds if any portal lets it in.
func (i *iscsi) connect(ctx context.Context, u *use) error {
	v := u.source.Spec.ISCSI
	secret, err := u.secret(ctx, v.SecretRef)
	if err != nil {
		return err
	}
	t := i.lock(v.IQN)
	defer t.Unlock()
	delete(t.left, u.source.ID())
	if err := makeInterface(ctx, v); err != nil {
		return err
	}
	var failures []error
	portals := portalsOf(v)
	for _, portal := range portals {
		if err := login(ctx, v, portal, values(secret)); err != nil {
			failures = append(failures, fmt.Errorf("log in to %s at %s: %w", v.IQN, portal, err))
		}
	}
	if len(failures) == len(portals) {
		return errors.Join(failures...)
	}
	for _, err := range failures {
		u.event(corev1.EventTypeWarning, "FailedPortal", "The volume has fewer paths than it should: %v", err)
	}
	return nil
}

func makeInterface(ctx context.Context, v *corev1.ISCSIPersistentVolumeSource) error {
	if v.InitiatorName == nil {
		return nil
	}
	if v.ISCSIInterface != "" && v.ISCSIInterface != "default" {
		return fmt.Errorf("initiatorName cannot be used with the interface %s; set iface.initiatorname on that with iscsiadm instead", v.ISCSIInterface)
	}
	record := []string{"-m", "iface", "-I", interfaceOf(v)}
	if iscsiadm(ctx, record) != nil {
		if err := iscsiadm(ctx, append(record, "-o", "new")); err != nil {
			return err
		}
	}
	return iscsiadm(ctx, append(record, "-o", "update", "-n", "iface.initiatorname", "-v", *v.InitiatorName), iscsiSessionExists)
}

func login(ctx context.Context, v *corev1.ISCSIPersistentVolumeSource, portal string, secret map[string]string) error {
	// A session that is up only has to look for the LUN.
	if iscsiadm(ctx, nodeRecord(v, portal, "--rescan")) == nil {
		return nil
	}
	var steps [][]string
	if v.DiscoveryCHAPAuth {
		discovery := func(more ...string) []string {
			return append([]string{"-m", "discoverydb", "-t", "sendtargets", "-p", portal, "-I", interfaceOf(v)}, more...)
		}
		steps = append(steps, discovery("-o", "new"), discovery(chap("discovery.sendtargets", secret)...), discovery("--discover", "-o", "nonpersistent"))
	}
	// The machine must not log in by itself at boot: by then another node may have the disk.
	steps = append(steps, nodeRecord(v, portal, "-o", "new"), nodeRecord(v, portal, "-o", "update", "-n", "node.startup", "-v", "manual"))
	if v.SessionCHAPAuth {
		steps = append(steps, nodeRecord(v, portal, chap("node.session", secret)...))
	}
	for _, step := range append(steps, nodeRecord(v, portal, "--login")) {
		if err := iscsiadm(ctx, step, iscsiSessionExists); err != nil {
			return err
		}
	}
	return nil
}

func (*iscsi) links(u *use) (links []string) {
	v := u.source.Spec.ISCSI
	for _, portal := range portalsOf(v) {
		bare := strings.NewReplacer("[", "", "]", "").Replace(portal)
		suffix := fmt.Sprintf("ip-%s-iscsi-%s-lun-%d", bare, v.IQN, v.Lun)
		// An adapter that does iSCSI itself puts its own address in front.
		links = append(links, linksIn("by-path", func(name string) bool { return name == suffix || strings.HasSuffix(name, "-"+suffix) })...)
	}
	return links
}

// disconnect logs out of the portals that no other volume needs.
func (i *iscsi) disconnect(ctx context.Context, u *use) (err error) {
	v := u.source.Spec.ISCSI
	t := i.lock(v.IQN)
	defer t.Unlock()
	t.left[u.source.ID()] = true
	var needed []string
	u.mu.Lock()
	for id, d := range u.devices {
		for _, other := range d.users {
			if o := other.source.Spec.ISCSI; o != nil && o.IQN == v.IQN && interfaceOf(o) == interfaceOf(v) && other.recorded.Load() && !t.left[id] {
				needed = append(needed, portalsOf(o)...)
			}
		}
	}
	u.mu.Unlock()
	if _, missing := exec.LookPath("iscsiadm"); missing != nil {
		return nil // so there was no login
	}
	for _, portal := range portalsOf(v) {
		if !slices.Contains(needed, portal) {
			err = errors.Join(err, iscsiadm(ctx, nodeRecord(v, portal, "--logout"), iscsiNoSuchObject), iscsiadm(ctx, nodeRecord(v, portal, "-o", "delete"), iscsiNoSuchObject))
		}
	}
	if err == nil && len(needed) == 0 && v.InitiatorName != nil {
		_ = iscsiadm(ctx, []string{"-m", "iface", "-I", interfaceOf(v), "-o", "delete"}) // it may never have been made
	}
	return err
}
