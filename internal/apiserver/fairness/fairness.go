// Package fairness shares the server among its clients, as FlowSchemas and
// PriorityLevelConfigurations say.
//
// Each level has seats in proportion to its shares, and a request takes one while it runs. A level
// that is full borrows the seats that others may lend and are not using, and then queues or
// refuses. Its queues take turns, so a flow that floods its own delays others little. A change to
// the configuration counts from the next request.
package fairness

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/store"
)

// DefaultSeats is how many requests may run at once, exempt ones apart.
const DefaultSeats = 600

// The reasons for which a request is refused.
var (
	ErrNoSeat    = errors.New("concurrency-limit")
	ErrQueueFull = errors.New("queue-full")
	ErrTimeout   = errors.New("time-out")
)

var (
	schemasResource = flowcontrolv1.Resource("flowschemas")
	levelsResource  = flowcontrolv1.Resource("prioritylevelconfigurations")
)

// Gate is safe for concurrent use.
type Gate struct {
	store *store.Store
	seats int
	rules atomic.Pointer[rules]

	mu     sync.Mutex // guards levels, and all that is in them
	levels map[string]*level
}

// rules are the classes in order of precedence, as of some revisions.
type rules struct {
	schemasAt, levelsAt int64
	classes             []*Class
}

// Class is a FlowSchema with its level.
type Class struct {
	Schema *flowcontrolv1.FlowSchema
	Level  *flowcontrolv1.PriorityLevelConfiguration
	// SchemaUID and LevelUID are header values.
	SchemaUID, LevelUID []string

	gate  *Gate
	level *level // nil if it is exempt
}

// New returns a gate for a server with that many seats.
func New(s *store.Store, seats int) *Gate {
	return &Gate{store: s, seats: seats, levels: map[string]*level{}}
}

// Classify returns nil if no schema matches, which is so only until the default ones are made.
func (g *Gate) Classify(request *authorizer.AttributesRecord) *Class {
	for _, c := range g.currentRules().classes {
		if matches(c.Schema, request) {
			return c
		}
	}
	return nil
}

func (g *Gate) currentRules() *rules {
	// The revisions are read before the objects, so the rules are never older than they claim.
	schemasAt, levelsAt := g.store.Changed(schemasResource), g.store.Changed(levelsResource)
	if r := g.rules.Load(); r != nil && r.schemasAt == schemasAt && r.levelsAt == levelsAt {
		return r
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	configurations := map[string]*flowcontrolv1.PriorityLevelConfiguration{}
	for _, o := range g.store.List(levelsResource, object.Query{}) {
		configurations[o.GetName()] = o.(*flowcontrolv1.PriorityLevelConfiguration)
	}
	g.configure(configurations)
	r := &rules{schemasAt: schemasAt, levelsAt: levelsAt}
	for _, o := range g.store.List(schemasResource, object.Query{}) {
		schema := o.(*flowcontrolv1.FlowSchema)
		if c := configurations[schema.Spec.PriorityLevelConfiguration.Name]; c != nil {
			r.classes = append(r.classes, &Class{schema, c, []string{string(schema.UID)}, []string{string(c.UID)}, g, g.levels[c.Name]})
		}
	}
	slices.SortStableFunc(r.classes, func(a, b *Class) int {
		return cmp.Compare(a.Schema.Spec.MatchingPrecedence, b.Schema.Spec.MatchingPrecedence)
	})
	g.rules.Store(r)
	return r
}

// Enter waits for a seat until ctx ends or the request has queued for too long. Unless it fails,
// [Class.Leave] must follow.
func (c *Class) Enter(ctx context.Context, request *authorizer.AttributesRecord) error {
	if c.level == nil {
		return nil
	}
	var flow string
	if by := c.Schema.Spec.DistinguisherMethod; by != nil && by.Type == flowcontrolv1.FlowDistinguisherMethodByUserType {
		flow = request.User.GetName()
	} else if by != nil {
		flow = request.Namespace
	}
	return c.gate.enter(ctx, c.level, flowID{c.Schema.Name, flow})
}

// Leave gives up the seat.
func (c *Class) Leave() {
	if c.level != nil {
		c.gate.leave(c.level)
	}
}

// Load is how busy a level is.
type Load struct {
	Level                   string
	Seats, Running, Waiting int
}

// Loads describes each level that is limited.
func (g *Gate) Loads() (loads []Load) {
	g.currentRules()
	g.mu.Lock()
	defer g.mu.Unlock()
	for name, l := range g.levels {
		loads = append(loads, Load{name, l.nominal, l.running, l.waiting})
	}
	return loads
}
