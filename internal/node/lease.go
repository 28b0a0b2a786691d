package node

import (
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
)

const (
	leaseSeconds = 40
	heartbeat    = leaseSeconds * time.Second / 4
)

// keepLease shows that the node lives, and with each beat checks that its runtime does.
func (n *Node) keepLease(ctx context.Context) error {
	var lease *coordinationv1.Lease
	for failing := false; ; {
		beat, cancel := context.WithTimeout(ctx, heartbeat)
		var err error
		lease, err = n.renewLease(beat, lease)
		cancel()
		pause := heartbeat
		if err != nil {
			if lease, pause = nil, time.Second; !failing && ctx.Err() == nil {
				n.Log.Warn("cannot renew the node's Lease", "error", err)
			}
		}
		failing = err != nil
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pause):
		}
		beat, cancel = context.WithTimeout(ctx, heartbeat)
		n.checkRuntime(beat)
		cancel()
	}
}

// renewLease takes the Lease as last written, or nil.
func (n *Node) renewLease(ctx context.Context, lease *coordinationv1.Lease) (*coordinationv1.Lease, error) {
	leases, key := client.Leases(n.Client), object.Key{Namespace: corev1.NamespaceNodeLease, Name: n.Name}
	renew := func(lease *coordinationv1.Lease) bool {
		lease.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: n.Name, UID: n.object.Load().UID}}
		lease.Spec.HolderIdentity, lease.Spec.LeaseDurationSeconds = new(n.Name), new(int32(leaseSeconds))
		lease.Spec.RenewTime = &metav1.MicroTime{Time: time.Now().Truncate(time.Microsecond)}
		return true
	}
	if lease != nil {
		lease = lease.DeepCopy()
		renew(lease)
		if written, err := leases.Update(ctx, lease); !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
			return written, err
		}
	}
	written, err := leases.Modify(ctx, key, renew)
	if !apierrors.IsNotFound(err) {
		return written, err
	}
	lease = &coordinationv1.Lease{Namespace: key.Namespace, Name: key.Name}
	renew(lease)
	return leases.Create(ctx, lease)
}
