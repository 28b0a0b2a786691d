package manager_test

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/client/events"
)

func TestEventsAreCountedAndLimited(t *testing.T) {
	simulate(t, func(c *cluster) {
		recorder, subject := events.New(c.Client, "test", "", c.Log), c.create("configmaps/subject", "{}")
		c.run(func() error { return recorder.Run(c.ctx) })
		for range 3 {
			recorder.Normal(subject, "Again", "the same")
			c.settle()
		}
		want(c, "counts", each(all(c, client.Events), func(e *corev1.Event) string { return fmt.Sprint(e.Count) }), "3")
		flood := func() int {
			for i := range 100 {
				recorder.Warning(subject, "Flood", "number %d at %v", i, time.Now())
			}
			c.settle()
			return len(all(c, client.Events)) - 1
		}
		want(c, "warnings", flood(), events.Burst)
		c.pass(events.Refill)
		want(c, "warnings later", flood(), events.Burst+1)
	})
}
