package state

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/store/etcd"
	"github.com/proa-project/proa/internal/store/seal"
)

// newKey goes from server to server, and never through the store, where the old key could open it.
type newKey struct {
	Key []byte `json:"key"`
	// Active has the key seal from now on.
	Active bool `json:"active"`
}

// rotate can be cut short at any point: no key is used until every server has it, and none is dropped.
func (s *State) rotate(ctx context.Context) (secrets int, err error) {
	key := seal.NewKey()
	// A server that joins during the first round is told in the second. A later one is given the key.
	for _, active := range []bool{false, false, true} {
		servers, err := s.servers(ctx)
		if err != nil {
			return 0, err
		}
		if err := controller.Each(servers, func(server etcd.Server) error { return s.tell(ctx, server, newKey{key, active}) }); err != nil {
			return 0, err
		}
	}
	if err := s.Store.CatchUp(ctx); err != nil {
		return 0, err
	}
	all := s.Store.List(seal.Secrets, object.Query{})
	s.config.Log.Info("encrypting Secrets with a new key", "count", len(all))
	return len(all), controller.Each(all, func(o object.Object) error { return s.Store.Reseal(ctx, seal.Secrets, object.KeyOf(o)) })
}

func (s *State) tell(ctx context.Context, server etcd.Server, k newKey) error {
	if s.etcd == nil || server.Name == s.membership.Name {
		return s.learn(k)
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	body, _ := json.Marshal(k) // bytes cannot fail
	if err := (&Client{s.Keys, server.Address.String()}).call(ctx, http.MethodPut, keysPath, body, nil); err != nil {
		return fmt.Errorf("give the key to %s: %w; every server must be running, or removed", server.Name, err)
	}
	return nil
}

// learn has a key on disk before anything can depend on it.
func (s *State) learn(k newKey) error {
	s.savingKeys.Lock()
	defer s.savingKeys.Unlock()
	keys := s.Keys.Secrets.Keys()
	same := func(known []byte) bool { return slices.Equal(known, k.Key) }
	if !slices.ContainsFunc(keys, same) {
		keys = append(keys, k.Key)
	}
	if k.Active {
		keys = slices.Insert(slices.DeleteFunc(keys, same), 0, k.Key)
	}
	next := *s.Keys
	var err error
	if next.Secrets, err = seal.NewRing(keys...); err != nil {
		return err
	}
	if err := next.Save(s.config.DataDir); err != nil {
		return err
	}
	return s.Keys.Secrets.Set(keys)
}
