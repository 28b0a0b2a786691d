package kinds

import (
	"cmp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta/table"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func coreEvents() *Kind {
	type event = corev1.Event
	return Def[*event]{
		Version: corev1.SchemeGroupVersion, Plural: "events", Short: []string{"ev"}, Namespaced: true,
		CreateOnUpdate: true, NoGarbageCollection: true,
		ValidName:    anyPathSegment,
		AnyFinalizer: true,
		Validate:     func(c Check, e, _ *event) { checkCoreEvent(c, e, "reportingComponent") },
		Fields: Fields[*event]{
			"involvedObject.kind":            func(e *event) string { return e.InvolvedObject.Kind },
			"involvedObject.namespace":       func(e *event) string { return e.InvolvedObject.Namespace },
			"involvedObject.name":            func(e *event) string { return e.InvolvedObject.Name },
			"involvedObject.uid":             func(e *event) string { return string(e.InvolvedObject.UID) },
			"involvedObject.apiVersion":      func(e *event) string { return e.InvolvedObject.APIVersion },
			"involvedObject.resourceVersion": func(e *event) string { return e.InvolvedObject.ResourceVersion },
			"involvedObject.fieldPath":       func(e *event) string { return e.InvolvedObject.FieldPath },
			"reason":                         func(e *event) string { return e.Reason },
			"reportingComponent":             func(e *event) string { return e.ReportingController },
			"source":                         func(e *event) string { return cmp.Or(e.Source.Component, e.ReportingController) },
			"type":                           func(e *event) string { return e.Type },
		},
		Table: coreEventTable(),
	}.Build()
}

// checkCoreEvent has the rules that both versions of an event share. They differ in the name of the reporter's field.
func checkCoreEvent(c Check, e *corev1.Event, reporter string) {
	about := e.InvolvedObject.Namespace
	misplaced := about == "" && e.Namespace != metav1.NamespaceDefault
	if e.EventTime.IsZero() {
		misplaced = misplaced || about != "" && about != e.Namespace
	} else {
		misplaced = misplaced && e.Namespace != metav1.NamespaceSystem
	}
	if misplaced {
		c.At("involvedObject", "namespace").Invalid(about, "does not match event.namespace")
	}
	if e.EventTime.IsZero() {
		return
	}
	c.At(reporter).NotEmpty(e.ReportingController)
	c.At(reporter).LabelKey(e.ReportingController)
	bounded := func(name, value string, most int) {
		if len(value) > most {
			c.At(name).Invalidf("", "can have at most %d characters", most)
		}
	}
	for _, f := range [][2]string{{"reportingInstance", e.ReportingInstance}, {"action", e.Action}, {"reason", e.Reason}} {
		c.At(f[0]).NotEmpty(f[1])
		bounded(f[0], f[1], 128)
	}
	bounded("message", e.Message, 1024)
}

func coreEventTable() Table[*corev1.Event] {
	type event = corev1.Event
	firstSeen := func(e *event) string {
		if e.FirstTimestamp.IsZero() {
			return table.ConvertToHumanReadableDateType(metav1.Time(e.EventTime))
		}
		return table.ConvertToHumanReadableDateType(e.FirstTimestamp)
	}
	return Table[*event]{NoName: true, NoAge: true, Columns: []Column[*event]{
		textColumn("Last Seen", "The time since it last happened.", func(e *event) string {
			switch {
			case e.Series != nil:
				return table.ConvertToHumanReadableDateType(metav1.Time(e.Series.LastObservedTime))
			case e.LastTimestamp.IsZero():
				return firstSeen(e)
			}
			return table.ConvertToHumanReadableDateType(e.LastTimestamp)
		}),
		textColumn("Type", "Normal or Warning.", func(e *event) string { return e.Type }),
		textColumn("Reason", "What happened, in a word.", func(e *event) string { return e.Reason }),
		textColumn("Object", "The object that it happened to.", func(e *event) string {
			return joinIfBoth(strings.ToLower(e.InvolvedObject.Kind), "/", e.InvolvedObject.Name)
		}),
		textColumn("Subobject", "The part of that object.", func(e *event) string { return e.InvolvedObject.FieldPath }).wide(),
		textColumn("Source", "Who reported it.", func(e *event) string {
			return joinIfBoth(cmp.Or(e.Source.Component, e.ReportingController), ", ", cmp.Or(e.Source.Host, e.ReportingInstance))
		}).wide(),
		textColumn("Message", "What happened.", func(e *event) string { return strings.TrimSpace(e.Message) }),
		textColumn("First Seen", "The time since it first happened.", firstSeen).wide(),
		column("Count", "string", "How often it has happened.", func(e *event) any {
			if e.Series != nil {
				return int64(e.Series.Count)
			}
			return int64(cmp.Or(e.Count, 1))
		}).wide(),
		nameColumn[*event]().wide(),
	}}
}

func joinIfBoth(first, separator, second string) string {
	if second == "" {
		return first
	}
	return first + separator + second
}
