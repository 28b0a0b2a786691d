package store_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/store"
)

func TestAWriteOnAStaleRecordConflicts(t *testing.T) {
	onEachLog(t, func(t *testing.T, s *store.Store) {
		first := put(t, s, pod("a", "1"))
		put(t, s, pod("a", "2"))
		_, create := s.Put(t.Context(), pods, pod("a", "3"), nil, store.PutOptions{})
		_, update := s.Put(t.Context(), pods, pod("a", "3"), first, store.PutOptions{})
		_, repeat := s.Put(t.Context(), pods, pod("a", "1"), first, store.PutOptions{})
		_, remove := s.Delete(t.Context(), pods, first)
		wantEqual(t, []error{create, update, repeat, remove}, slices.Repeat([]error{store.ErrConflict}, 4)...)
		wantEqual(t, contents(s.Snapshot(pods), object.Query{}), "a=2")
	})
}

func TestAWriteThatChangesNothingTakesNoRevision(t *testing.T) {
	onEachLog(t, func(t *testing.T, s *store.Store) {
		first := put(t, s, pod("a", "1"))
		if again := put(t, s, pod("a", "1")); again.Revision != first.Revision || s.Revision() != first.Revision {
			t.Errorf("the revision went from %d to %d", first.Revision, s.Revision())
		}
	})
}

func TestAGuardedWriteFailsOnceItsGuardChanges(t *testing.T) {
	onEachLog(t, func(t *testing.T, s *store.Store) {
		guarded := store.PutOptions{Guards: []store.Guard{{Resource: pods, Key: keyOf("guard"), Revision: put(t, s, pod("guard", "1")).Revision}}}
		_, before := s.Put(t.Context(), pods, pod("a", "1"), nil, guarded)
		put(t, s, pod("guard", "2"))
		_, after := s.Put(t.Context(), pods, pod("b", "1"), nil, guarded)
		wantEqual(t, []error{before, after}, nil, store.ErrGuard)
	})
}

func TestAnObjectPastTheLimitIsRefused(t *testing.T) {
	_, err := inMemory(t).Put(t.Context(), pods, pod("a", strings.Repeat("x", store.MaxObjectBytes)), nil, store.PutOptions{})
	wantEqual(t, []error{err}, store.ErrTooLarge)
}

func TestConcurrentWritersLoseNoUpdate(t *testing.T) {
	const writers, each = 8, 50
	onEachLog(t, func(t *testing.T, s *store.Store) {
		start := put(t, s, pod("counter", "0")).Revision
		var all sync.WaitGroup
		for range writers {
			all.Go(func() {
				for done := 0; done < each; {
					old := s.Get(pods, keyOf("counter"))
					n, _ := strconv.Atoi(old.Object.GetLabels()["v"])
					switch _, err := s.Put(t.Context(), pods, pod("counter", strconv.Itoa(n+1)), old, store.PutOptions{}); {
					case err == nil:
						done++
					case !errors.Is(err, store.ErrConflict):
						t.Error(err)
						return
					}
				}
			})
		}
		all.Wait()
		wantEqual(t, contents(s.Snapshot(pods), object.Query{}), fmt.Sprint("counter=", writers*each))
		wantEqual(t, []int64{s.Revision()}, start+writers*each)
	})
}

func TestASnapshotDoesNotChange(t *testing.T) {
	s := inMemory(t)
	put(t, s, pod("a", "1"))
	b := put(t, s, pod("b", "1"))
	taken := s.Snapshot(pods)
	put(t, s, pod("a", "2"))
	put(t, s, pod("c", "1"))
	if _, err := s.Delete(t.Context(), pods, b); err != nil {
		t.Fatal(err)
	}
	rebuilt, err := s.At(pods, taken.Revision)
	if err != nil {
		t.Fatal(err)
	}
	wantEqual(t, contents(taken, object.Query{}), "a=1", "b=1")
	wantEqual(t, contents(rebuilt, object.Query{Labels: labels.SelectorFromSet(labels.Set{"v": "1"})}), "a=1", "b=1")
	wantEqual(t, contents(s.Snapshot(pods), object.Query{}), "a=2", "c=1")
}

func TestIndexesFindWhatAScanFinds(t *testing.T) {
	s, random := inMemory(t), rand.New(rand.NewPCG(1, 2))
	among := func(n int) string { return strconv.Itoa(random.IntN(n)) }
	sometimes := func(value string) string { return []string{value, "", ""}[random.IntN(3)] }
	for range 2000 {
		p := pod(among(30), among(3))
		p.Namespace, p.Spec.NodeName, p.Labels["w"] = among(3), sometimes(among(3)), among(2)
		p.OwnerReferences = []metav1.OwnerReference{{UID: types.UID(among(4))}}
		if record := put(t, s, p); random.IntN(5) == 0 {
			if _, err := s.Delete(t.Context(), pods, record); err != nil {
				t.Fatal(err)
			}
		}

		q := object.Query{Namespace: sometimes(among(3)), Name: sometimes(sometimes(among(30))), Node: sometimes(among(3)), Owner: types.UID(sometimes(among(4)))}
		q.Labels, _ = labels.Parse([]string{"", "v=1", "v=2,w=0", "v!=1", "v in (0,1),w=1"}[random.IntN(5)])
		var after object.Key
		if random.IntN(2) == 0 {
			after = object.Key{Namespace: among(3), Name: among(30)}
		}
		want := slices.DeleteFunc(slices.Collect(s.Snapshot(pods).Select(object.Query{}, object.Key{})), func(r *store.Record) bool {
			return !q.Matches(r.Object) || r.Key.Compare(after) <= 0
		})
		if got := slices.Collect(s.Snapshot(pods).Select(q, after)); !slices.Equal(got, want) {
			t.Fatalf("%+v after %s found %d objects, and a scan finds %d", q, after, len(got), len(want))
		}
	}
}

func TestEditingASharedObjectIsCaught(t *testing.T) {
	var caught []object.Key
	s, err := store.Open(context.Background(), store.Config{
		Log: store.NewMemoryLog(), Codec: podCodec{}, Mutated: func(_ store.Resource, key object.Key) { caught = append(caught, key) },
	})
	if err != nil {
		t.Fatal(err)
	}
	put(t, s, pod("a", "1"))
	put(t, s, pod("b", "1")).Object.(*corev1.Pod).Spec.Hostname = "edited"
	if err := s.Close(); err != nil {
		t.Fatal(err)
	}
	wantEqual(t, caught, keyOf("b"))
	_, err = s.Put(t.Context(), pods, pod("c", "1"), nil, store.PutOptions{})
	wantEqual(t, []error{err}, store.ErrClosed)
}
