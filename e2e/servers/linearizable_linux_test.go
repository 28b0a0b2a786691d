package servers

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

var rounds = flag.Int("rounds", 3, "how many faults the tests of histories cause")

// Each round has keys of its own, which keeps the writes of unknown outcome on any one key few.
func keysOf(round int64) []string {
	return []string{fmt.Sprint("a", round), fmt.Sprint("b", round), fmt.Sprint("c", round)}
}

// underFaults records clients at work on all servers while fault is called once a round.
func underFaults(t *testing.T, servers []*host, fault func(round int, progress func())) *history {
	h := &history{began: time.Now()}
	ctx, stop := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	var round atomic.Int64
	for id := range 6 {
		clients.Go(func() { work(ctx, h, servers[id%len(servers)], id, &round) })
	}
	for range 2 {
		clients.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
				h.follow(ctx, func() *host { return servers[rand.IntN(len(servers))] })
			}
		})
	}
	progress := func() {
		from := h.count()
		eventually(t, func(context.Context) error {
			if made := h.count() - from; made < 150 {
				return fmt.Errorf("only %d calls were answered", made)
			}
			return nil
		})
	}
	var all []string
	for i := range *rounds {
		round.Store(int64(i))
		all = append(all, keysOf(int64(i))...)
		progress()
		fault(i, progress)
		progress()
	}
	for _, server := range servers {
		eventually(t, func(ctx context.Context) error {
			_, err := h.list(ctx, server, all)
			return err
		})
	}
	return h
}

func work(ctx context.Context, h *history, server *host, id int, round *atomic.Int64) {
	random, last := rand.New(rand.NewPCG(7, uint64(id))), map[string]*corev1.ConfigMap{}
	for n := 0; ctx.Err() == nil; n++ {
		keys := keysOf(round.Load())
		c, version := call{key: keys[random.IntN(len(keys))]}, ""
		switch dice, known := random.IntN(10), last[c.key]; {
		case dice == 0:
			c.verb = "list"
		case dice == 1:
			c.verb = "delete"
		case dice < 5:
			c.verb = "get"
		case known == nil || known.Name == "":
			c.verb, c.value = "create", fmt.Sprint(id, "-", n)
		default:
			c.verb, c.value, c.expect, version = "update", fmt.Sprint(id, "-", n), known.Data["value"], known.ResourceVersion
		}
		brief, cancel := context.WithTimeout(ctx, 3*time.Second)
		var err error
		if c.verb == "list" {
			_, err = h.list(brief, server, keys)
		} else {
			last[c.key], err = h.do(brief, server, c, version)
		}
		if cancel(); err != nil {
			time.Sleep(100 * time.Millisecond)
		}
	}
}

func verify(t *testing.T, h *history) {
	must(t, h.check())
	longest, events := slices.MaxFunc(h.streams, func(a, b stream) int { return len(a.events) - len(b.events) }), 0
	for _, s := range h.streams {
		events += len(s.events)
	}
	t.Logf("%d calls, %d of unknown outcome; %d watched events in %d streams", len(h.operations), len(h.operations)-h.answered, events, len(h.streams))
	if len(longest.events) < 4 {
		t.Fatal("the watches saw next to nothing")
	}
	// The checker must notice a planted gap, or its silence means nothing.
	first := longest.events[0].Object.(*corev1.ConfigMap)
	longest.events = longest.events[1:]
	if h.streams = []stream{longest}; longest.check(map[int64]string{revisionOf(first): "planted"}, h.views) == nil {
		t.Error("a dropped event went unnoticed")
	}
}

func TestOneServerIsLinearizableAcrossKills(t *testing.T) {
	server := newHost(t).up()
	verify(t, underFaults(t, []*host{server}, func(int, func()) {
		server.kill()
		server.up()
	}))
}

func TestThreeServersAreLinearizableAcrossKillsPausesAndPartitions(t *testing.T) {
	servers := threeServers(t, "--etcd", "embedded")
	verify(t, underFaults(t, servers, func(round int, progress func()) {
		victim := leader(t, servers)[round/3%2] // the leader for three rounds, and then another
		outlast := func() {
			time.Sleep(2500 * time.Millisecond) // an election
			progress()
		}
		switch round % 3 {
		case 0:
			victim.kill()
			outlast()
			victim.up()
		case 1:
			victim.signal(syscall.SIGSTOP)
			outlast()
			victim.signal(syscall.SIGCONT)
		case 2:
			defer victim.cutOff(servers)()
			outlast()
		}
	}))

	// A read at any version is answered from memory, which stands in for a server that forgot to ask etcd.
	t.Run("a stale read is caught", func(t *testing.T) {
		h, ordered := &history{began: time.Now()}, leader(t, servers)
		defer ordered[1].cutOff(servers)()
		do := func(server *host, c call, version string) {
			eventually(t, func(ctx context.Context) error {
				_, err := h.do(ctx, server, c, version)
				return err
			})
		}
		do(ordered[0], call{verb: "create", key: "planted", value: "new"}, "")
		do(ordered[1], call{verb: "get", key: "planted"}, "0")
		if err := h.check(); err == nil || !strings.Contains(err.Error(), "not linearizable") {
			t.Errorf("got %v", err)
		}
	})
}
