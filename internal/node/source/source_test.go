package source_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/clustertest"
	"github.com/proa-project/proa/internal/node/source"
	"github.com/proa-project/proa/internal/object"
)

type watchCounter struct {
	client.Client
	watches []context.Context
}

func (c *watchCounter) Watch(ctx context.Context, r client.Resource, q object.Query, handle client.Handler[object.Object]) error {
	c.watches = append(c.watches, ctx)
	return c.Client.Watch(ctx, r, q, handle)
}

func TestOnlyWhatPodsUseIsWatchedAndOnlyWhileTheyDo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := &watchCounter{Client: clustertest.InMemory(t).Client}
		hub := source.NewHub(api)
		var mu sync.Mutex
		told := 0
		var pods [2]*source.Follower
		for i := range pods {
			pods[i] = hub.Follower(func() { mu.Lock(); defer mu.Unlock(); told++ })
			if _, err := source.Get(t.Context(), pods[i], client.Secrets, object.Key{Namespace: "default", Name: "used"}); !apierrors.IsNotFound(err) {
				t.Fatal(err)
			}
		}
		for _, name := range []string{"unused", "used"} {
			if _, err := client.Secrets(api).Create(t.Context(), &corev1.Secret{Namespace: "default", Name: name}); err != nil {
				t.Fatal(err)
			}
		}
		if synctest.Wait(); told != len(pods) || len(api.watches) != 1 {
			t.Errorf("%d watches told pods of %d changes", len(api.watches), told)
		}
		for i, pod := range pods {
			if pod.Close(); (api.watches[0].Err() != nil) != (i == len(pods)-1) {
				t.Errorf("after pod %d has ended, the watch's error is %v", i, api.watches[0].Err())
			}
		}
	})
}
