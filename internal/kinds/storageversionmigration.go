package kinds

import (
	migrationv1 "k8s.io/api/storagemigration/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/validation"
)

type migration = migrationv1.StorageVersionMigration

func storageVersionMigrations() *Kind {
	return Def[*migration]{
		Version: migrationv1.SchemeGroupVersion, Plural: "storageversionmigrations",
		NeedsResourceVersion: true,
		Validate: func(c Check, m, old *migration) {
			r := m.Spec.Resource
			if c := c.At("spec", "resource", "resource"); c.NotEmptyBecause(r.Resource, "resource is required to be set") {
				c.Problems(r.Resource, validation.IsDNS1035Label(r.Resource))
			}
			if r.Group != "" {
				c.At("spec", "resource", "group").DNSSubdomain(r.Group)
			}
			if old != nil {
				c.At("spec").Unchanged(m.Spec, old.Spec)
			}
		},
		Status: guardedStatus(checkMigrationStatus),
		Table: Table[*migration]{NoAge: true, NoName: true, Columns: []Column[*migration]{
			textColumn("Name", "The object's name.", (*migration).GetName),
			textColumn("Resource", "The resource whose objects are rewritten.", func(m *migration) string { return schema.GroupResource(m.Spec.Resource).String() }),
			textColumn("Status", "How far it has come.", func(m *migration) string {
				for _, state := range []migrationv1.MigrationConditionType{migrationv1.MigrationFailed, migrationv1.MigrationSucceeded, migrationv1.MigrationRunning} {
					if meta.IsStatusConditionTrue(m.Status.Conditions, string(state)) {
						return string(state)
					}
				}
				return "Unknown"
			}),
		}},
	}.Build()
}

func checkMigrationStatus(c Check, m, old *migration) {
	c, s := c.At("status"), &m.Status
	if _, err := resourceversion.CompareResourceVersion(s.ResourceVersion, s.ResourceVersion); err != nil && s.ResourceVersion != "" {
		c.At("resourceVersion").Invalid(s.ResourceVersion, err.Error())
	}
	if old.Status.ResourceVersion != "" {
		c.At("resourceVersion").Unchanged(s.ResourceVersion, old.Status.ResourceVersion)
	}
	c = c.At("conditions")
	c.Conditions(s.Conditions)
	is := func(m *migration, t migrationv1.MigrationConditionType) bool {
		return meta.IsStatusConditionTrue(m.Status.Conditions, string(t))
	}
	if is(m, migrationv1.MigrationSucceeded) && is(m, migrationv1.MigrationFailed) {
		c.Invalid(s.Conditions, "Both success and failed conditions cannot be true at the same time")
	}
	for _, end := range []migrationv1.MigrationConditionType{migrationv1.MigrationSucceeded, migrationv1.MigrationFailed} {
		if is(m, end) && is(m, migrationv1.MigrationRunning) {
			c.Invalidf(s.Conditions, "Running condition cannot be true when %s condition is true", end)
		}
		if is(old, end) && !is(m, end) {
			c.Invalidf(s.Conditions, "%s condition cannot be set to false once it is true", end)
		}
	}
}
