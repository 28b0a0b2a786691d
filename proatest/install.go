package proatest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/cluster"
	"github.com/proa-project/proa/internal/manifest"
	"github.com/proa-project/proa/internal/object"
)

const definitionKind = "CustomResourceDefinition"

// install applies the files that the options name.
func (c *Cluster) install(ctx context.Context, s *settings) error {
	crds, errCRDs := readKinds(s.crds, definitionKind)
	others, errOthers := manifest.Read(s.manifests...)
	webhooks, errWebhooks := readKinds(s.webhooks, "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
	if err := errors.Join(errCRDs, errOthers, errWebhooks); err != nil {
		return err
	}
	if len(webhooks) > 0 || len(s.converted) > 0 {
		if err := c.Webhook.prepare(c.server.Keys.CA); err != nil {
			return fmt.Errorf("prepare for webhooks: %w", err)
		}
		c.Webhook.redirectAdmission(webhooks)
		if err := c.Webhook.redirectConversion(crds, s.converted); err != nil {
			return err
		}
	}
	all := slices.Concat(crds, others, webhooks)
	if err := cluster.Apply(ctx, c.server.API, all); err != nil {
		return err
	}
	for _, m := range all {
		if m.GetKind() == definitionKind {
			if err := c.awaitServed(ctx, m.GetName()); err != nil {
				return err
			}
		}
	}
	return nil
}

// readKinds refuses a path with nothing of these kinds, since that is a wrong path.
func readKinds(paths []string, kinds ...string) ([]manifest.Manifest, error) {
	var all []manifest.Manifest
	for _, path := range paths {
		found, err := manifest.ReadKinds(kinds, path)
		if err != nil {
			return nil, err
		}
		if len(found) == 0 {
			return nil, fmt.Errorf("%s holds no %s", path, strings.Join(kinds, " or "))
		}
		all = append(all, found...)
	}
	return all, nil
}

func (c *Cluster) awaitServed(ctx context.Context, name string) error {
	type definition = *apiextensionsv1.CustomResourceDefinition
	definitions := client.For[definition](apiextensionsv1.SchemeGroupVersion, "customresourcedefinitions")(c.server.Admin())
	key := object.Key{Name: name}
	err := cluster.Await(ctx, definitions, key, func(d definition) bool {
		return apihelpers.IsCRDConditionTrue(d, apiextensionsv1.Established) || apihelpers.IsCRDConditionFalse(d, apiextensionsv1.NamesAccepted)
	})
	if err != nil {
		return err
	}
	d, err := definitions.Get(ctx, key)
	if err == nil && apihelpers.IsCRDConditionFalse(d, apiextensionsv1.NamesAccepted) {
		return fmt.Errorf("%s cannot be served: %s", name, apihelpers.FindCRDCondition(d, apiextensionsv1.NamesAccepted).Message)
	}
	return err
}
