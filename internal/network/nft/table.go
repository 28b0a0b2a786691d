//go:build linux

// Package nft keeps one nftables table equal to the sum of what its owners ask for.
//
// Each commit is one transaction that holds only what changed. The first replaces whatever an
// earlier run left, and so does the one that follows anybody else's change to the table.
// What the rules mean belongs to the packages that write them.
package nft

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/google/nftables"
)

// TableName names our table, in the family inet.
const TableName = "proa"

// Fragment is one owner's part of the table. Owners may share chains, sets and elements, which stay
// until the last gives them up. So the name of a chain or set must determine its definition.
type Fragment struct {
	Chains   []Chain
	Sets     []Set
	Elements []Element
}

// Chain is a list of rules, built only when the kernel needs them.
type Chain struct {
	Name string
	// Hook is nil for a chain that is reached only from others.
	Hook     *nftables.ChainHook
	Type     nftables.ChainType
	Priority nftables.ChainPriority
	Rules    func() []Rule
}

// Base returns a chain that the kernel calls.
func Base(name string, kind nftables.ChainType, hook *nftables.ChainHook, priority nftables.ChainPriority, rules ...Rule) Chain {
	return Chain{Name: name, Hook: hook, Type: kind, Priority: priority, Rules: func() []Rule { return rules }}
}

// Set is a set of keys, or a map from keys to data or to chains.
type Set struct {
	Name     string
	Key      Key
	Data     Key
	ToChains bool
	// Timeout, if set, makes it a set that rules fill.
	Timeout time.Duration
}

// Element is a member of a set. In a map to chains, Data is the name of the chain to jump to.
type Element struct {
	Set       string
	Key, Data Value
}

// Digest makes a name from everything that determines a definition.
func Digest(definition string) string {
	sum := sha256.Sum256([]byte(definition))
	return hex.EncodeToString(sum[:10])
}

// ledger counts the owners of each thing of one sort, and knows what the kernel has yet to hear.
type ledger[K comparable, V any] struct {
	owned map[K]entry[V]
	// added and removed are relative to the last commit.
	added, removed map[K]V
}

type entry[V any] struct {
	value  V
	owners int
}

func newLedger[K comparable, V any]() ledger[K, V] {
	return ledger[K, V]{map[K]entry[V]{}, map[K]V{}, map[K]V{}}
}

func (l *ledger[K, V]) count(key K, value V, delta int) {
	owners := l.owned[key].owners + delta
	if owners == 0 {
		delete(l.owned, key)
		note(key, value, l.removed, l.added)
		return
	}
	l.owned[key] = entry[V]{value, owners}
	if owners == delta {
		note(key, value, l.added, l.removed)
	}
}

// note records a change, unless it only undoes its opposite.
func note[K comparable, V any](key K, value V, changes, opposites map[K]V) {
	if _, undone := opposites[key]; undone {
		delete(opposites, key)
	} else {
		changes[key] = value
	}
}

func (l *ledger[K, V]) pending() bool { return len(l.added)+len(l.removed) > 0 }

func (l *ledger[K, V]) settle() {
	if l.pending() {
		l.added, l.removed = map[K]V{}, map[K]V{}
	}
}

// restart treats the kernel as having nothing.
func (l *ledger[K, V]) restart() {
	l.settle()
	for key, e := range l.owned {
		l.added[key] = e.value
	}
}

// Table is safe for concurrent use.
type Table struct {
	log                  *slog.Logger
	changed, otherChains chan struct{}

	mu        sync.Mutex
	fragments map[string]Fragment
	chains    ledger[string, Chain]
	sets      ledger[string, Set]
	elements  ledger[Element, struct{}]
	kernel    *kernel // nil until it is needed, and after a failure
	inStep    bool    // the kernel holds exactly what was last committed
	committed []func()
	watchers  sync.WaitGroup
}

// New returns an empty table. The kernel is left alone until the first commit.
func New(log *slog.Logger) *Table {
	return &Table{
		log: log, changed: make(chan struct{}, 1), otherChains: make(chan struct{}, 1), fragments: map[string]Fragment{},
		chains: newLedger[string, Chain](), sets: newLedger[string, Set](), elements: newLedger[Element, struct{}](),
	}
}

// Put replaces these owners' fragments, all in the same commit. Each function in then is called once
// they are in force; it must be quick, and must not use the table.
func (t *Table) Put(fragments map[string]Fragment, then ...func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for owner, f := range fragments {
		t.count(f, 1)
		t.count(t.fragments[owner], -1)
		if len(f.Chains)+len(f.Sets)+len(f.Elements) == 0 {
			delete(t.fragments, owner)
		} else {
			t.fragments[owner] = f
		}
	}
	t.committed = append(t.committed, then...)
	if t.pending() {
		t.wake()
	}
}

func (t *Table) count(f Fragment, delta int) {
	for _, c := range f.Chains {
		t.chains.count(c.Name, c, delta)
	}
	for _, s := range f.Sets {
		t.sets.count(s.Name, s, delta)
	}
	for _, e := range f.Elements {
		t.elements.count(e, struct{}{}, delta)
	}
}

func (t *Table) pending() bool {
	return !t.inStep || t.chains.pending() || t.sets.pending() || t.elements.pending() || len(t.committed) > 0
}

func (t *Table) wake() { signal(t.changed) }

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Commit returns once everything that was put is in force.
func (t *Table) Commit() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.pending() {
		return nil
	}
	partial := t.inStep
	err := t.send()
	if err != nil && partial {
		t.log.Warn("rewriting the nftables table, as a change to it failed", "error", err)
		err = t.send()
	}
	if err != nil {
		t.wake()
		return fmt.Errorf("write the nftables table inet %s: %w", TableName, err)
	}
	for _, f := range t.committed {
		f()
	}
	t.committed = nil
	return nil
}

func (t *Table) send() error {
	if t.kernel == nil {
		k, err := dial()
		if err != nil {
			return err
		}
		t.kernel = k
		t.watchers.Go(func() { k.watch(t.disturbed, func() { signal(t.otherChains) }) })
	}
	if !t.inStep {
		t.chains.restart()
		t.sets.restart()
		t.elements.restart()
	}
	err := t.kernel.apply(t)
	t.chains.settle()
	t.sets.settle()
	t.elements.settle()
	if t.inStep = err == nil; err != nil {
		t.hangUp() // answers may be left unread
	}
	return err
}

func (t *Table) disturbed() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.inStep {
		t.log.Warn("another program changed the nftables table; restoring it", "table", "inet "+TableName)
	}
	t.inStep = false
	t.wake()
}

func (t *Table) hangUp() {
	if t.kernel != nil {
		t.kernel.close()
		t.kernel = nil
	}
}

// Run commits each change until ctx ends.
func (t *Table) Run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-t.changed:
		}
		t.mu.Lock()
		rewriting := !t.inStep
		t.mu.Unlock()
		var pause time.Duration
		if err := t.Commit(); err != nil {
			t.log.Error("network rules are out of date", "error", err)
			pause = time.Second
		} else if rewriting {
			pause = 50 * time.Millisecond // so that a fight with another program cannot take a whole core
		} else {
			continue
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

// Close lets go of the kernel, and leaves the rules in force.
func (t *Table) Close() {
	t.mu.Lock()
	t.hangUp()
	t.mu.Unlock()
	t.watchers.Wait()
}
