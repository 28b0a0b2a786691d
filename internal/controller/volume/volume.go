// Package volume holds the controllers of persistent storage: they bind claims to volumes, provide
// the built-in class, reclaim, protect, grow, attach and detach.
//
//   - Data is deleted only when its volume is, and only under the policy Delete or Recycle.
//   - A volume is detached only when its node has let go of it, or is lost. One that cannot be
//     shared is attached to one node at a time.
//   - Every step is recorded in the API before it is taken, so any can be cut short.
//   - None of them runs until the cluster has used storage.
package volume

import (
	"context"
	"log/slog"
	"net"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/client/events"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/volumes"
	"github.com/proa-project/proa/internal/volumes/flex"
)

type (
	claim            = corev1.PersistentVolumeClaim
	persistentVolume = corev1.PersistentVolume
)

// Config is what the controllers need from the cluster around them.
type Config struct {
	// DialNode connects to a node's API, which keeps the folders of the built-in class.
	DialNode func(ctx context.Context, node string) (net.Conn, error)
	// FlexDir holds the FlexVolume drivers. It may be empty.
	FlexDir string
}

// Run runs the controllers until ctx ends. clientFor returns the client of a service account in kube-system.
func Run(ctx context.Context, clientFor func(account string) client.Client, log *slog.Logger, config Config) error {
	if err := awaitUse(ctx, clientFor("persistent-volume-binder")); err != nil || ctx.Err() != nil {
		return err
	}
	var parts []func(context.Context) error
	as := func(account, component string) controller.Env {
		env := controller.Env{Client: clientFor(account), Log: log}
		if component != "" {
			env.Events = events.New(env.Client, component, "", log)
			parts = append(parts, env.Events.Run)
		}
		return env
	}
	drivers := &flex.Drivers{Dir: config.FlexDir}
	attachments := as("attachdetach-controller", "attachdetach-controller")
	loops := []func(context.Context) error{
		newBinder(as("persistent-volume-binder", "persistentvolume-controller"), config).run,
		claimGuard{as("pvc-protection-controller", "")}.run,
		volumeGuard{as("pv-protection-controller", "")}.run,
		attributesGuard{as("volumeattributesclass-protection-controller", "")}.run,
		ephemerals{as("ephemeral-volume-controller", "ephemeral_volume")}.run,
		expander{as("expand-controller", "volume_expand"), drivers}.run,
		(&attachKeeper{Env: attachments, drivers: drivers}).run,
		(&attacher{Env: attachments, drivers: drivers}).run,
	}
	return controller.Together(ctx, append(parts, loops...)...)
}

// awaitUse returns once there is an object that one of the controllers looks after, or ctx has ended.
func awaitUse(ctx context.Context, c client.Client) error {
	ctx, found := context.WithCancel(ctx)
	defer found()
	for resource, q := range map[client.Resource]object.Query{
		client.PersistentVolumeClaims(c).Resource:  {},
		client.PersistentVolumes(c).Resource:       {},
		client.VolumeAttachments(c).Resource:       {},
		client.VolumeAttributesClasses(c).Resource: {},
		client.Pods(c).Resource:                    {Filter: volumes.HasPersistent},
	} {
		if err := c.Watch(ctx, resource, q, func(_, _ object.Object) { found() }); err != nil && ctx.Err() == nil {
			return err
		}
	}
	<-ctx.Done()
	return nil
}

// plain is the sync of a controller that never asks for a time.
func plain[K comparable](sync func(context.Context, K) error) controller.Sync[K] {
	return func(ctx context.Context, key K) (controller.Next, error) { return controller.Next{}, sync(ctx, key) }
}

// onPods calls handle when a pod with persistent volumes comes, is placed, ends, has stopped or goes.
func onPods(c client.Client, handle func(*corev1.Pod)) controller.Rule {
	return controller.OnQuery(client.Pods(c), object.Query{Filter: volumes.HasPersistent}, func(before, after *corev1.Pod) {
		if before == nil || after == nil || before.Spec.NodeName != after.Spec.NodeName || before.Status.Phase != after.Status.Phase ||
			!ptr.Equal(before.DeletionGracePeriodSeconds, after.DeletionGracePeriodSeconds) {
			handle(controller.Latest(before, after))
		}
	})
}

// usersOf lists the pods that name a claim.
func usersOf(ctx context.Context, c client.Client, key object.Key) ([]*corev1.Pod, error) {
	return client.Pods(c).List(ctx, object.Query{Namespace: key.Namespace, Filter: func(o object.Object) bool {
		for named := range volumes.Claims(o.(*corev1.Pod)) {
			if named == key {
				return true
			}
		}
		return false
	}})
}

// where is a query for the objects that pass a test.
func where[T object.Object](test func(T) bool) object.Query {
	return object.Query{Filter: func(o object.Object) bool { return test(o.(T)) }}
}

// wakeWhere wakes the objects that pass a test.
func wakeWhere[T object.Object](ctx context.Context, loop *controller.Loop[object.Key], objects client.Typed[T], test func(T) bool) {
	found, _ := objects.List(ctx, where(test)) // reads are from memory
	for _, o := range found {
		loop.Wake(object.KeyOf(o))
	}
}

// becameReady reports whether a node may answer now that did not before.
func becameReady(before, after *corev1.Node) bool {
	return ready(after) && (!ready(before) || before.Status.NodeInfo.BootID != after.Status.NodeInfo.BootID)
}

func ready(node *corev1.Node) bool {
	return node != nil && controller.NodeCondition(node, corev1.NodeReady).Status == corev1.ConditionTrue
}
