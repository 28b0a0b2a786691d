// Package deployment rolls Deployments out through ReplicaSets, one for each template.
//
// A rolling update takes a step only when every ReplicaSet has acted on the last one, so the limits
// on surge and unavailability hold for the pods themselves, and not only for the numbers asked for.
package deployment

import (
	"cmp"
	"context"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
)

type deployer struct {
	controller.Env
	deployments client.Typed[*appsv1.Deployment]
	sets        client.Typed[*appsv1.ReplicaSet]
}

// Run runs the controller until ctx ends.
func Run(ctx context.Context, env controller.Env) error {
	c := &deployer{env, client.Deployments(env.Client), client.ReplicaSets(env.Client)}
	loop := controller.NewLoop("Deployment", env.Log, c.sync)
	var selectors controller.Selectors
	return loop.Run(ctx,
		controller.Selecting(loop.Wake, &selectors, c.deployments, func(d *appsv1.Deployment) *metav1.LabelSelector { return d.Spec.Selector }),
		controller.Claimable(loop, c.sets, "Deployment", &selectors))
}

func (c *deployer) sync(ctx context.Context, key object.Key) (controller.Next, error) {
	d, err := c.deployments.Find(ctx, key)
	if d == nil {
		return controller.Next{}, err
	}
	claim := controller.Claim[*appsv1.ReplicaSet]{Owner: d, Owners: c.deployments.Resource, Selector: controller.Selector(d.Spec.Selector)}
	sets, err := claim.Settle(ctx, c.sets)
	if err != nil {
		return controller.Next{}, err
	}
	p := decide(d, sets, time.Now())
	return controller.Next{At: p.wakeAt}, c.apply(ctx, d, p)
}

func (c *deployer) apply(ctx context.Context, d *appsv1.Deployment, p plan) error {
	if p.create != nil {
		name, size := p.create.Name, *p.create.Spec.Replicas
		if _, err := c.sets.Create(ctx, p.create); err != nil {
			return c.createFailed(ctx, d, name, err)
		}
		c.scaled(d, name, 0, size)
	}
	err := cmp.Or(
		controller.Each(p.update, func(u update) error {
			name, size := u.to.Name, *u.to.Spec.Replicas
			if _, err := c.sets.Update(ctx, u.to); err != nil {
				return client.IgnoreNotFound(err)
			}
			c.scaled(d, name, u.from, size)
			return nil
		}),
		controller.Each(p.delete, func(rs *appsv1.ReplicaSet) error {
			return c.sets.Delete(ctx, rs, metav1.DeleteOptions{Preconditions: controller.Unchanged(rs)})
		}))
	if apierrors.IsConflict(err) {
		return err // the status would describe a step that was not taken
	}
	return cmp.Or(err, c.setStatus(ctx, d, p.status, p.revision))
}

func (c *deployer) scaled(d *appsv1.Deployment, set string, from, to int32) {
	if from < to {
		c.Events.Normal(d, "ScalingReplicaSet", "Scaled up replica set %s from %d to %d", set, from, to)
	} else if from > to {
		c.Events.Normal(d, "ScalingReplicaSet", "Scaled down replica set %s from %d to %d", set, from, to)
	}
}

func (c *deployer) setStatus(ctx context.Context, d *appsv1.Deployment, status appsv1.DeploymentStatus, revision string) error {
	if (revision == "" || revision == d.Annotations[revisionKey]) && equality.Semantic.DeepEqual(&status, &d.Status) {
		return nil
	}
	return controller.UpdateStatus(ctx, c.deployments, d, func(d *appsv1.Deployment) {
		status.DeepCopyInto(&d.Status)
		if revision != "" {
			metav1.SetMetaDataAnnotation(&d.ObjectMeta, revisionKey, revision)
		}
	})
}

func (c *deployer) createFailed(ctx context.Context, d *appsv1.Deployment, name string, err error) error {
	if controller.NamespaceEnding(err) {
		return nil
	}
	status := *d.Status.DeepCopy()
	if apierrors.IsAlreadyExists(err) {
		taken, getErr := c.sets.Find(ctx, object.Key{Namespace: d.Namespace, Name: name})
		if taken == nil {
			return cmp.Or(getErr, err)
		}
		// If admission rewrites every ReplicaSet, each new name would end the same way at once.
		if !metav1.IsControlledBy(taken, d) || time.Since(taken.CreationTimestamp.Time) > time.Minute {
			status.CollisionCount = new(ptr.Deref(status.CollisionCount, 0) + 1)
			return c.setStatus(ctx, d, status, "")
		}
		err = fmt.Errorf("%w, and something has changed its template", err)
	}
	message := fmt.Sprintf("Failed to create new replica set %q: %v", name, err)
	c.Events.Warning(d, reasonCreateError, "%s", message)
	if hasDeadline(d) {
		setCondition(&status, appsv1.DeploymentProgressing, corev1.ConditionFalse, reasonCreateError, message, time.Now())
	}
	return cmp.Or(err, c.setStatus(ctx, d, status, ""))
}
