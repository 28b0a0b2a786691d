package store_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	corev1 "k8s.io/api/core/v1"

	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/store"
	"github.com/proa-project/proa/internal/store/etcd"
	"github.com/proa-project/proa/internal/store/pebble"
)

var pods = store.Resource{Resource: "pods"}

// podCodec stores pods alone, which is all that a store need be shown.
type podCodec struct{}

func (podCodec) Encode(o object.Object) ([]byte, error) { return o.(*corev1.Pod).Marshal() }

func (podCodec) Decode(_ store.Resource, data []byte) (object.Object, error) {
	pod := &corev1.Pod{}
	return pod, pod.Unmarshal(data)
}

func openOn(t *testing.T, log store.Log) *store.Store {
	t.Helper()
	_, shared := log.(*etcd.Log)
	s, err := store.Open(context.Background(), store.Config{
		Log: log, Codec: podCodec{}, Shared: shared,
		Mutated: func(_ store.Resource, key object.Key) { t.Errorf("%s was edited", key) },
	})
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func closeAtEnd(t *testing.T, s *store.Store) *store.Store {
	t.Cleanup(func() {
		if err := s.Close(); err != nil {
			t.Error(err)
		}
	})
	return s
}

func inMemory(t *testing.T) *store.Store { return closeAtEnd(t, openOn(t, store.NewMemoryLog())) }

func pebbleOn(t *testing.T, files vfs.FS) store.Log {
	t.Helper()
	disk, err := pebble.OpenOn(files, "/data/store", slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	return store.NewLog(disk)
}

// onEachLog runs a part of the contract that every log must keep.
func onEachLog(t *testing.T, test func(*testing.T, *store.Store)) {
	t.Run("memory", func(t *testing.T) { test(t, inMemory(t)) })
	t.Run("pebble", func(t *testing.T) { test(t, closeAtEnd(t, openOn(t, pebbleOn(t, vfs.NewMem())))) })
	t.Run("etcd", func(t *testing.T) { test(t, closeAtEnd(t, openOn(t, newEtcd(t).log()))) })
}

// pod returns one whose label "v" is a value.
func pod(name, value string) *corev1.Pod {
	return &corev1.Pod{Namespace: "ns", Name: name, Labels: map[string]string{"v": value}}
}

func keyOf(name string) object.Key { return object.Key{Namespace: "ns", Name: name} }

// put stores p in place of whatever has its name.
func put(t *testing.T, s *store.Store, p *corev1.Pod) *store.Record {
	t.Helper()
	record, err := s.Put(t.Context(), pods, p, s.Get(pods, object.KeyOf(p)), store.PutOptions{})
	if err != nil {
		t.Fatal(err)
	}
	return record
}

// contents lists a snapshot as name=value.
func contents(sn store.Snapshot, q object.Query) []string {
	var all []string
	for r := range sn.Select(q, object.Key{}) {
		all = append(all, fmt.Sprintf("%s=%s", r.Key.Name, r.Object.GetLabels()["v"]))
	}
	return all
}

func wantEqual[V comparable](t *testing.T, got []V, want ...V) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
