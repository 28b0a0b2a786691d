package manager_test

import (
	"context"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
)

// crashing lets so many writes through. Later ones hang, as if their process had died.
type crashing struct {
	mu   sync.Mutex
	left int
}

func (c *crashing) spent() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.left < 0
}

func (c *crashing) write(ctx context.Context) {
	c.mu.Lock()
	c.left--
	dead := c.left < 0
	c.mu.Unlock()
	if dead {
		<-ctx.Done() // and the store refuses a write whose context has ended
	}
}

type crashingClient struct {
	client.Client
	*crashing
}

func (c crashingClient) Create(ctx context.Context, t client.Target, o object.Object) (object.Object, error) {
	c.write(ctx)
	return c.Client.Create(ctx, t, o)
}

func (c crashingClient) Update(ctx context.Context, t client.Target, o object.Object) (object.Object, error) {
	c.write(ctx)
	return c.Client.Update(ctx, t, o)
}

func (c crashingClient) Delete(ctx context.Context, r client.Resource, key object.Key, options metav1.DeleteOptions) error {
	c.write(ctx)
	return c.Client.Delete(ctx, r, key, options)
}
