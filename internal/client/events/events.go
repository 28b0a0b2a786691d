// Package events records Events about objects.
//
// Recording never blocks and never fails: an Event is written later, or is dropped if too many are
// waiting or its object has had too many. Repeats of one are counted in a single Event.
package events

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
)

const (
	// Burst is how many Events of one type an object may have at once. It earns one more each Refill.
	Burst  = 25
	Refill = 5 * time.Minute

	maxWaiting = 1 << 15
	maxWriters = 64
	// remembered bounds each of the two generations of objects whose past Events are kept in mind.
	remembered = 2048
)

// Recorder writes the Events of one component. A nil Recorder records nothing.
type Recorder struct {
	events client.Typed[*corev1.Event]
	source corev1.EventSource
	log    *slog.Logger

	mu           sync.Mutex
	ctx          context.Context // nil unless running
	recent, aged map[subjectKey]*subject
	waiting      []*series
	writers      int
	lastStamp    int64
	stopped      sync.WaitGroup
}

type subjectKey struct {
	kind, namespace, name, eventType string
	uid                              types.UID
}

// subject is what is remembered of one object's Events of one type.
type subject struct {
	// paidUntil is when it will have earned back all the Events that it has had.
	paidUntil time.Time
	series    []*series
}

// series is one Event and its repeats. Only the writer that holds it uses name.
type series struct {
	about                      corev1.ObjectReference
	eventType, reason, message string
	stamp                      int64
	first, last                time.Time
	count                      int32
	held, changed              bool
	name                       string
}

// New returns a recorder that writes once it is run. host is empty unless the component is a node's.
func New(c client.Client, component, host string, log *slog.Logger) *Recorder {
	return &Recorder{events: client.Events(c), source: corev1.EventSource{Component: component, Host: host}, log: log}
}

// Run writes Events until ctx ends. It always returns nil.
func (r *Recorder) Run(ctx context.Context) error {
	r.mu.Lock()
	r.ctx = ctx
	for range r.waiting {
		r.addWriter()
	}
	r.mu.Unlock()
	<-ctx.Done()
	r.mu.Lock()
	r.ctx = nil
	r.mu.Unlock()
	r.stopped.Wait()
	return nil
}

// Normal records something that went as it should.
func (r *Recorder) Normal(o object.Object, reason, format string, args ...any) {
	r.Record(Reference(o, ""), corev1.EventTypeNormal, reason, format, args...)
}

// Warning records something that a user may have to mend.
func (r *Recorder) Warning(o object.Object, reason, format string, args ...any) {
	r.Record(Reference(o, ""), corev1.EventTypeWarning, reason, format, args...)
}

// Reference refers to an object that was read from the API, or to a part of it such as
// "spec.containers{web}".
func Reference(o object.Object, fieldPath string) corev1.ObjectReference {
	apiVersion, kind := o.GetObjectKind().GroupVersionKind().ToAPIVersionAndKind()
	return corev1.ObjectReference{
		APIVersion: apiVersion, Kind: kind, Namespace: o.GetNamespace(), Name: o.GetName(),
		UID: o.GetUID(), ResourceVersion: o.GetResourceVersion(), FieldPath: fieldPath,
	}
}

// Record records an Event of type corev1.EventTypeNormal or corev1.EventTypeWarning.
func (r *Recorder) Record(about corev1.ObjectReference, eventType, reason, format string, args ...any) {
	if r == nil {
		return
	}
	message, now := fmt.Sprintf(format, args...), time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()

	subject := r.subject(subjectKey{about.Kind, about.Namespace, about.Name, eventType, about.UID})
	s := subject.find(about.FieldPath, reason, message)
	if s != nil {
		s.count++ // even if it is not written now
		s.last = now
	}
	if len(r.waiting) >= maxWaiting || !subject.allow(now) {
		return
	}
	if s == nil {
		// The random part keeps apart the names that two recorders choose at one instant.
		r.lastStamp = max(r.lastStamp, now.UnixNano()) + 1 + rand.Int64N(1<<14)
		s = &series{about: about, eventType: eventType, reason: reason, message: message,
			stamp: r.lastStamp, first: now, last: now, count: 1}
		if subject.series = append(subject.series, s); len(subject.series) > Burst {
			subject.series = subject.series[1:]
		}
	}
	s.changed = true
	if !s.held {
		s.held = true
		r.waiting = append(r.waiting, s)
		r.addWriter()
	}
}

func (r *Recorder) subject(key subjectKey) *subject {
	if s := r.recent[key]; s != nil {
		return s
	}
	s := r.aged[key]
	if s == nil {
		s = &subject{}
	}
	if r.recent == nil || len(r.recent) >= remembered {
		r.recent, r.aged = map[subjectKey]*subject{}, r.recent
	}
	r.recent[key] = s
	return s
}

func (s *subject) find(fieldPath, reason, message string) *series {
	for _, old := range s.series {
		if old.reason == reason && old.message == message && old.about.FieldPath == fieldPath {
			return old
		}
	}
	return nil
}

func (s *subject) allow(now time.Time) bool {
	if s.paidUntil.Before(now) {
		s.paidUntil = now
	}
	if s.paidUntil.Sub(now) > (Burst-1)*Refill {
		return false
	}
	s.paidUntil = s.paidUntil.Add(Refill)
	return true
}

func (r *Recorder) addWriter() {
	if ctx := r.ctx; ctx != nil && r.writers < maxWriters {
		r.writers++
		r.stopped.Go(func() { r.drain(ctx) })
	}
}

func (r *Recorder) drain(ctx context.Context) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(r.waiting) > 0 && ctx.Err() == nil {
		s := r.waiting[0]
		r.waiting[0] = nil
		if r.waiting = r.waiting[1:]; len(r.waiting) == 0 {
			r.waiting = nil
		}
		for s.changed {
			s.changed = false
			event := r.event(s)
			r.mu.Unlock()
			if err := r.write(ctx, s, event); err != nil {
				r.log.Debug("event dropped", "object", s.about.Name, "reason", s.reason, "error", err)
			}
			r.mu.Lock()
		}
		s.held = false
	}
	r.writers--
}

func (r *Recorder) event(s *series) *corev1.Event {
	namespace := s.about.Namespace
	if namespace == "" {
		namespace = metav1.NamespaceDefault
	}
	return &corev1.Event{
		Namespace:      namespace,
		InvolvedObject: s.about,
		Type:           s.eventType, Reason: s.reason, Message: s.message,
		Source: r.source, ReportingController: r.source.Component, ReportingInstance: r.source.Host,
		FirstTimestamp: metav1.NewTime(s.first), LastTimestamp: metav1.NewTime(s.last), Count: s.count,
	}
}

func (r *Recorder) write(ctx context.Context, s *series, event *corev1.Event) error {
	if s.name == "" {
		s.name = eventName(s.about.Name, s.stamp)
	} else {
		// A patch, because a node may not read Events.
		patch := fmt.Appendf(nil, `{"count":%d,"lastTimestamp":%q}`, event.Count, event.LastTimestamp.UTC().Format(time.RFC3339))
		_, err := r.events.Patch(ctx, object.Key{Namespace: event.Namespace, Name: s.name}, "", types.MergePatchType, patch)
		if !apierrors.IsNotFound(err) {
			return err
		}
	}
	event.Name = s.name
	_, err := r.events.Create(ctx, event)
	return err
}

// eventName starts with the object's name where it can, and sorts by time.
func eventName(about string, stamp int64) string {
	suffix := strconv.FormatInt(stamp, 16)
	if name := about + "." + suffix; about != "" && len(name) <= validation.DNS1123SubdomainMaxLength {
		return name
	}
	return suffix
}
