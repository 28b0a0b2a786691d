//go:build linux

// Package proxy sends connections for Services and host ports to their endpoints, in the kernel.
//
// A connection's first packet costs a few hash lookups however many Services there are, and its
// other packets pass through no rule. Adding or removing an endpoint changes single elements of
// maps. UDP flows to an endpoint that has gone are forgotten, so that their next packet is routed anew.
package proxy

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/proa-project/proa/internal/network/nft"
)

// Frontend is what clients connect to. An unspecified address stands for all of the node's own.
type Frontend struct {
	Addr     netip.Addr
	Protocol uint8
	Port     uint16
}

// Masquerade says which clients' addresses are replaced, so that answers return through this node.
type Masquerade string

// The choices of Masquerade.
const (
	Never      Masquerade = "direct"
	UnlessPods Masquerade = "pods-direct"
	Always     Masquerade = "masquerade"
)

// Route is where a frontend's connections go.
type Route struct {
	Endpoints  []netip.AddrPort
	Masquerade Masquerade
	// Silent drops connections when there is no endpoint, where they would be refused.
	Silent bool
}

// Rank settles which of two claims on one frontend holds: the lower.
type Rank int

// The ranks, strongest first.
const (
	BuiltIn Rank = iota
	Allocated
	HostPort
	External
)

// Claim asks for a frontend.
type Claim struct {
	Frontend
	Route
	// Outside, if set, is the route for clients other than pods and this node.
	Outside *Route
	// Sources, if set, are the only clients that may connect.
	Sources []netip.Prefix
	// Affinity, if set, keeps a client with its endpoint, over all the claims that share AffinityKey.
	Affinity    time.Duration
	AffinityKey string

	Rank  Rank
	Since time.Time // within a rank, the older claim holds
}

// Wish is all that one Service or pod asks for.
type Wish struct {
	Claims []Claim
	// Local are endpoints on this node, which may be sent their own connections.
	Local []netip.Addr
	// Closed are addresses that refuse whatever has not been claimed.
	Closed []netip.Addr
}

// Router turns wishes into rules. It is safe for concurrent use.
type Router struct {
	table  *nft.Table
	layout Layout
	flows  *flows

	mu        sync.Mutex
	owners    map[string][]Frontend
	frontends map[Frontend]*contest
}

// contest is the claims on one frontend.
type contest struct {
	claims []ownedClaim
	// inside and outside are the endpoints in force, in the order of their slots in the map.
	inside, outside []netip.AddrPort
}

type ownedClaim struct {
	owner string
	*Claim
}

// NewRouter puts the rules that every frontend relies on in the table.
func NewRouter(table *nft.Table, layout Layout, log *slog.Logger) *Router {
	table.Put(map[string]nft.Fragment{"proxy": layout.base()})
	return &Router{table: table, layout: layout, flows: newFlows(log), owners: map[string][]Frontend{}, frontends: map[Frontend]*contest{}}
}

// Set replaces an owner's wish. It takes effect with the table's next commit.
func (r *Router) Set(owner string, wish Wish) {
	r.mu.Lock()
	defer r.mu.Unlock()
	touched := map[Frontend]*contest{}
	for _, f := range r.owners[owner] {
		c := r.frontends[f]
		c.claims = slices.DeleteFunc(c.claims, func(o ownedClaim) bool { return o.owner == owner })
		touched[f] = c
	}
	delete(r.owners, owner)
	for i := range wish.Claims {
		claim := &wish.Claims[i]
		if !r.layout.serves(claim.Addr) {
			continue
		}
		c := cmp.Or(r.frontends[claim.Frontend], &contest{})
		c.claims = append(c.claims, ownedClaim{owner, claim})
		r.frontends[claim.Frontend], touched[claim.Frontend] = c, c
		r.owners[owner] = append(r.owners[owner], claim.Frontend)
	}

	fragments := map[string]nft.Fragment{"wish " + owner: r.layout.addresses(wish)}
	datagrams := map[Frontend][]netip.AddrPort{}
	for f, c := range touched {
		fragments[fmt.Sprint("frontend ", f)] = c.settle(r.layout)
		if len(c.claims) == 0 {
			delete(r.frontends, f)
		}
		if f.Protocol == unix.IPPROTO_UDP {
			datagrams[f] = slices.Concat(c.inside, c.outside)
		}
	}
	if len(datagrams) == 0 {
		r.table.Put(fragments)
	} else {
		r.table.Put(fragments, func() { r.flows.check(datagrams) })
	}
}

// settle returns the rules of the claim that holds.
func (c *contest) settle(layout Layout) nft.Fragment {
	var fragment nft.Fragment
	if len(c.claims) == 0 {
		c.inside, c.outside = nil, nil
		return fragment
	}
	claim := slices.MinFunc(c.claims, func(a, b ownedClaim) int {
		return cmp.Or(cmp.Compare(a.Rank, b.Rank), a.Since.Compare(b.Since), cmp.Compare(a.owner, b.owner))
	}).Claim
	inside := claim.Route
	inside.Endpoints = keepSlots(c.inside, inside.Endpoints)
	layout.addRoute(&fragment, claim, inside, false)
	var outside Route
	if claim.Outside != nil {
		outside = *claim.Outside
		outside.Endpoints = keepSlots(c.outside, outside.Endpoints)
		layout.addRoute(&fragment, claim, outside, true)
	}
	c.inside, c.outside = inside.Endpoints, outside.Endpoints
	return fragment
}

// keepSlots orders the wanted endpoints, each once, so that as many as can stay where they were.
func keepSlots(before, wanted []netip.AddrPort) []netip.AddrPort {
	unplaced := make(map[netip.AddrPort]bool, len(wanted))
	for _, e := range wanted {
		unplaced[e] = true
	}
	slots := make([]netip.AddrPort, len(unplaced))
	for i, e := range before[:min(len(before), len(slots))] {
		if unplaced[e] {
			slots[i] = e
			delete(unplaced, e)
		}
	}
	rest := slices.SortedFunc(maps.Keys(unplaced), netip.AddrPort.Compare)
	for i := range slots {
		if !slots[i].IsValid() {
			slots[i], rest = rest[0], rest[1:]
		}
	}
	return slots
}
