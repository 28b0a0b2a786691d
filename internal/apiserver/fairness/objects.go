package fairness

import (
	"context"
	"fmt"
	"log/slog"
	"slices"

	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/apis/flowcontrol/bootstrap"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
)

type (
	flowSchema    = flowcontrolv1.FlowSchema
	priorityLevel = flowcontrolv1.PriorityLevelConfiguration
)

// Maintain keeps the default schemas and levels in place, and says in each schema's status whether
// its level exists, until ctx ends. A default one is put back as it was unless it is annotated
// apf.kubernetes.io/autoupdate-spec=false.
func Maintain(ctx context.Context, c client.Client, log *slog.Logger) error {
	schemas := client.For[*flowSchema](flowcontrolv1.SchemeGroupVersion, schemasResource.Resource)(c)
	levels := client.For[*priorityLevel](flowcontrolv1.SchemeGroupVersion, levelsResource.Resource)(c)
	defaultSchemas := slices.Concat(bootstrap.MandatoryFlowSchemas, bootstrap.SuggestedFlowSchemas)
	defaultLevels := slices.Concat(bootstrap.MandatoryPriorityLevelConfigurations, bootstrap.SuggestedPriorityLevelConfigurations)

	schemaLoop := controller.NewLoop("flowschemas", log, func(ctx context.Context, key object.Key) (controller.Next, error) {
		schema, err := restore(ctx, schemas, key, defaultSchemas, func(have, want *flowSchema) { have.Spec = want.Spec })
		if schema == nil || err != nil {
			return controller.Next{}, err
		}
		level, err := levels.Find(ctx, object.Key{Name: schema.Spec.PriorityLevelConfiguration.Name})
		if err != nil {
			return controller.Next{}, err
		}
		return controller.Next{}, reportDangling(ctx, schemas, schema, level == nil)
	})
	levelLoop := controller.NewLoop("prioritylevels", log, func(ctx context.Context, key object.Key) (controller.Next, error) {
		_, err := restore(ctx, levels, key, defaultLevels, func(have, want *priorityLevel) { have.Spec = want.Spec })
		return controller.Next{}, err
	})
	for _, l := range defaultLevels {
		levelLoop.Wake(object.KeyOf(l))
	}
	for _, s := range defaultSchemas {
		schemaLoop.Wake(object.KeyOf(s))
	}
	wakeSchemas := controller.On(levels, func(before, after *priorityLevel) {
		all, _ := schemas.List(ctx, object.Query{}) // fails only as the server stops
		for _, s := range all {
			if s.Spec.PriorityLevelConfiguration.Name == controller.Latest(before, after).Name {
				schemaLoop.Wake(object.KeyOf(s))
			}
		}
	})
	return controller.Together(ctx,
		func(ctx context.Context) error { return levelLoop.Run(ctx, controller.Self(levelLoop, levels)) },
		func(ctx context.Context) error {
			return schemaLoop.Run(ctx, controller.Self(schemaLoop, schemas), wakeSchemas)
		})
}

// restore returns an object, or nil, having first put it back if it is among the defaults.
func restore[T object.Object](ctx context.Context, objects client.Typed[T], key object.Key, defaults []T, copySpec func(have, want T)) (T, error) {
	have, err := objects.Find(ctx, key)
	i := slices.IndexFunc(defaults, func(d T) bool { return d.GetName() == key.Name })
	switch {
	case err != nil || i < 0:
		return have, err
	case controller.IsNil(have):
		return objects.Create(ctx, object.Copy(defaults[i]))
	case have.GetAnnotations()[flowcontrolv1.AutoUpdateAnnotationKey] == "false":
		return have, nil
	}
	edited := object.Copy(have)
	copySpec(edited, object.Copy(defaults[i]))
	return objects.Update(ctx, edited)
}

func reportDangling(ctx context.Context, schemas client.Typed[*flowSchema], schema *flowSchema, dangling bool) error {
	want, ending := flowcontrolv1.FlowSchemaCondition{Type: flowcontrolv1.FlowSchemaConditionDangling, Status: flowcontrolv1.ConditionFalse, Reason: "Found"}, "and it exists"
	if dangling {
		want.Status, want.Reason, ending = flowcontrolv1.ConditionTrue, "NotFound", "but there is no such object"
	}
	want.Message = fmt.Sprintf("This FlowSchema references the PriorityLevelConfiguration object named %q %s", schema.Spec.PriorityLevelConfiguration.Name, ending)
	i := slices.IndexFunc(schema.Status.Conditions, func(c flowcontrolv1.FlowSchemaCondition) bool { return c.Type == want.Type })
	if i >= 0 && schema.Status.Conditions[i].Message == want.Message {
		return nil
	}
	want.LastTransitionTime = metav1.Now()
	return controller.UpdateStatus(ctx, schemas, schema, func(s *flowSchema) {
		if i >= 0 {
			s.Status.Conditions[i] = want
		} else {
			s.Status.Conditions = append(s.Status.Conditions, want)
		}
	})
}
