// Package migration carries out StorageVersionMigrations: it writes every object of a resource back
// unchanged, which stores it in the current version. One that is already so costs no write.
package migration

import (
	"context"
	"fmt"
	"slices"
	"time"

	migrationv1 "k8s.io/api/storagemigration/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
)

const (
	running   = string(migrationv1.MigrationRunning)
	succeeded = string(migrationv1.MigrationSucceeded)
	failed    = string(migrationv1.MigrationFailed)
)

// resourceGrace is how long a migration waits for its resource, whose definition may be applied along with it.
const resourceGrace = time.Minute

type migration = migrationv1.StorageVersionMigration

type migrator struct {
	client.Client
	migrations client.Typed[*migration]
}

// Run runs the controller until ctx ends.
func Run(ctx context.Context, env controller.Env) error {
	m := migrator{env.Client, client.For[*migration](migrationv1.SchemeGroupVersion, "storageversionmigrations")(env.Client)}
	loop := controller.NewLoop("StorageVersionMigration", env.Log, m.sync)
	return loop.Run(ctx, controller.Self(loop, m.migrations))
}

func (m migrator) sync(ctx context.Context, key object.Key) (controller.Next, error) {
	wanted, err := m.migrations.Find(ctx, key)
	if wanted == nil || meta.IsStatusConditionTrue(wanted.Status.Conditions, succeeded) || meta.IsStatusConditionTrue(wanted.Status.Conditions, failed) {
		return controller.Next{}, err
	}
	served, err := m.Resources(ctx)
	if err != nil {
		return controller.Next{}, err
	}
	resource := schema.GroupResource(wanted.Spec.Resource)
	i := slices.IndexFunc(served, func(s client.Served) bool { return s.Resource.GroupResource() == resource })
	switch deadline := wanted.CreationTimestamp.Add(resourceGrace); {
	case i < 0 && time.Now().Before(deadline):
		return controller.Next{At: time.Now().Add(time.Second)}, nil
	case i < 0:
		return controller.Next{}, m.report(ctx, wanted, failed, "StorageVersionMigrationFailed", fmt.Sprintf("resource %s is not stored in this cluster", resource))
	case !meta.IsStatusConditionTrue(wanted.Status.Conditions, running):
		return controller.Next{}, m.report(ctx, wanted, running, "StorageVersionMigrationInProgress", "") // which wakes it again
	}
	switch err := m.migrate(ctx, served[i].Resource); {
	case apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsBadRequest(err):
		return controller.Next{}, m.report(ctx, wanted, failed, "StorageVersionMigrationFailed", err.Error())
	case err != nil:
		return controller.Next{}, err
	}
	return controller.Next{}, m.report(ctx, wanted, succeeded, "StorageVersionMigrationSucceeded", "")
}

func (m migrator) migrate(ctx context.Context, r client.Resource) error {
	definitions := controller.Definitions(m.Client)
	found, err := definitions.Find(ctx, object.Key{Name: r.GroupResource().String()})
	if err != nil {
		return err
	}
	objects := controller.Untyped(m.Client, r)
	all, err := objects.List(ctx, object.Query{})
	if err != nil {
		return err
	}
	err = controller.Each(all, func(o object.Object) error {
		_, err := objects.Patch(ctx, object.KeyOf(o), "", types.MergePatchType, []byte("{}"))
		return client.IgnoreNotFound(err)
	})
	definition, custom := found.(*apiextensionsv1.CustomResourceDefinition)
	if err != nil || !custom {
		return err
	}
	// The old versions may now be removed from the definition, provided that it has not changed meanwhile.
	stored := definition.Spec.Versions[slices.IndexFunc(definition.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return v.Storage })]
	patch := fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q},"status":{"storedVersions":[%q]}}`, definition.ResourceVersion, stored.Name)
	_, err = definitions.Patch(ctx, object.KeyOf(definition), "status", types.MergePatchType, patch)
	return err
}

func (m migrator) report(ctx context.Context, of *migration, state, reason, message string) error {
	return controller.UpdateStatus(ctx, m.migrations, of, func(of *migration) {
		if of.Status.ResourceVersion == "" {
			of.Status.ResourceVersion = of.ResourceVersion
		}
		if state != running && meta.IsStatusConditionTrue(of.Status.Conditions, running) {
			meta.SetStatusCondition(&of.Status.Conditions, metav1.Condition{Type: running, Status: metav1.ConditionFalse, Reason: reason})
		}
		meta.SetStatusCondition(&of.Status.Conditions, metav1.Condition{Type: state, Status: metav1.ConditionTrue, Reason: reason, Message: message})
	})
}
