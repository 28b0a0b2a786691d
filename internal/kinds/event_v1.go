package kinds

import (
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// groupEvents serves the core group's events under the field names of events.k8s.io.
func groupEvents() *Kind {
	type event = eventsv1.Event
	names := Names{Version: eventsv1.SchemeGroupVersion, Plural: "events", Short: []string{"ev"}, Namespaced: true}
	return Def[*event]{
		Names:          names,
		CreateOnUpdate: true, NoGarbageCollection: true,
		ValidName: anyPathSegment,
		Validate:  checkGroupEvent,
		Fields: Fields[*event]{
			"regarding.kind":            func(e *event) string { return e.Regarding.Kind },
			"regarding.namespace":       func(e *event) string { return e.Regarding.Namespace },
			"regarding.name":            func(e *event) string { return e.Regarding.Name },
			"regarding.uid":             func(e *event) string { return string(e.Regarding.UID) },
			"regarding.apiVersion":      func(e *event) string { return e.Regarding.APIVersion },
			"regarding.resourceVersion": func(e *event) string { return e.Regarding.ResourceVersion },
			"regarding.fieldPath":       func(e *event) string { return e.Regarding.FieldPath },
			"reason":                    func(e *event) string { return e.Reason },
			"reportingController":       func(e *event) string { return e.ReportingController },
			"type":                      func(e *event) string { return e.Type },
		},
		Table:   viewedAs(coreEventTable(), toCoreEvent),
		Storage: converted(names, Names{Version: corev1.SchemeGroupVersion, Plural: "events"}, toCoreEvent, fromCoreEvent),
	}.Build()
}

func toCoreEvent(e *eventsv1.Event) *corev1.Event {
	return &corev1.Event{
		ObjectMeta: e.ObjectMeta, InvolvedObject: e.Regarding, Related: e.Related,
		Type: e.Type, Action: e.Action, Reason: e.Reason, Message: e.Note,
		EventTime: e.EventTime, Series: (*corev1.EventSeries)(e.Series),
		ReportingController: e.ReportingController, ReportingInstance: e.ReportingInstance,
		Source: e.DeprecatedSource, Count: e.DeprecatedCount,
		FirstTimestamp: e.DeprecatedFirstTimestamp, LastTimestamp: e.DeprecatedLastTimestamp,
	}
}

func fromCoreEvent(e *corev1.Event) *eventsv1.Event {
	return &eventsv1.Event{
		ObjectMeta: e.ObjectMeta, Regarding: e.InvolvedObject, Related: e.Related,
		Type: e.Type, Action: e.Action, Reason: e.Reason, Note: e.Message,
		EventTime: e.EventTime, Series: (*eventsv1.EventSeries)(e.Series),
		ReportingController: e.ReportingController, ReportingInstance: e.ReportingInstance,
		DeprecatedSource: e.Source, DeprecatedCount: e.Count,
		DeprecatedFirstTimestamp: e.FirstTimestamp, DeprecatedLastTimestamp: e.LastTimestamp,
	}
}

// checkGroupEvent names fields as the core group does, which is what clients are used to.
func checkGroupEvent(c Check, served, servedOld *eventsv1.Event) {
	e := toCoreEvent(served)
	checkCoreEvent(c, e, "reportingController")
	if e.Series != nil && (servedOld == nil || !same(served.Series, servedOld.Series)) {
		if e.Series.Count < 2 {
			c.At("series.count").Invalid("", "should be at least 2")
		}
		if e.Series.LastObservedTime.IsZero() {
			c.At("series.lastObservedTime").Required("")
		}
	}
	if servedOld != nil {
		checkOnlySeriesChanged(c, e, toCoreEvent(servedOld))
		return
	}
	if e.Name != "" {
		c.At("metadata", "name").ObjectName(e.Name, apivalidation.NameIsDNSSubdomain)
	}
	if e.EventTime.IsZero() {
		c.At("eventTime").Required("")
	}
	if e.Type != corev1.EventTypeNormal && e.Type != corev1.EventTypeWarning {
		c.At("type").Invalid("", "has invalid value: "+e.Type)
	}
	unset := func(name string, is bool) {
		if !is {
			c.At(name).Invalid("", "needs to be unset")
		}
	}
	unset("firstTimestamp", e.FirstTimestamp == metav1.Time{})
	unset("lastTimestamp", e.LastTimestamp == metav1.Time{})
	unset("count", e.Count == 0)
	unset("source", e.Source == corev1.EventSource{})
}

func checkOnlySeriesChanged(c Check, e, old *corev1.Event) {
	c.At("involvedObject").Unchanged(e.InvolvedObject, old.InvolvedObject)
	c.At("reason").Unchanged(e.Reason, old.Reason)
	c.At("message").Unchanged(e.Message, old.Message)
	c.At("source").Unchanged(e.Source, old.Source)
	c.At("firstTimestamp").Unchanged(e.FirstTimestamp, old.FirstTimestamp)
	c.At("lastTimestamp").Unchanged(e.LastTimestamp, old.LastTimestamp)
	c.At("count").Unchanged(e.Count, old.Count)
	c.At("type").Unchanged(e.Type, old.Type)
	if e.EventTime.UnixMicro() != old.EventTime.UnixMicro() {
		c.At("eventTime").Unchanged(e.EventTime, old.EventTime)
	}
	c.At("action").Unchanged(e.Action, old.Action)
	c.At("related").Unchanged(e.Related, old.Related)
	c.At("reportingController").Unchanged(e.ReportingController, old.ReportingController)
	c.At("reportingInstance").Unchanged(e.ReportingInstance, old.ReportingInstance)
}
