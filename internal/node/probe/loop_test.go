package probe_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/proa-project/proa/internal/node/probe"
)

func TestVerdictsComeWhenTheyShould(t *testing.T) {
	const never = time.Hour
	for name, c := range map[string]struct {
		kind        probe.Kind
		delay       int32
		from, until time.Duration // when the container answers
		want        string
	}{
		"ready without waiting a period":  {probe.Readiness, 0, 40 * time.Millisecond, never, "true at 50ms"},
		"not ready before its delay":      {probe.Readiness, 3, 0, never, "true at 3s"},
		"unready after three failures":    {probe.Readiness, 0, 0, 15 * time.Second, "true at 0s, false at 40s"},
		"early failures kill nothing":     {probe.Startup, 0, never, never, "false at 30s"},
		"liveness counts from one period": {probe.Liveness, 0, never, never, "false at 30s"},
	} {
		synctest.Test(t, func(t *testing.T) {
			var verdicts []string
			began := time.Now()
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
			defer cancel()
			(&probe.Loop{
				Kind: c.kind, Started: began, Passing: c.kind == probe.Liveness, Tried: func(error) {},
				Probe: &corev1.Probe{InitialDelaySeconds: c.delay, PeriodSeconds: 10, FailureThreshold: 3},
				Check: func(context.Context, *corev1.Probe) error {
					if age := time.Since(began); age < c.from || age > c.until {
						return errors.New("no answer")
					}
					return nil
				},
				Decided: func(passing bool) { verdicts = append(verdicts, fmt.Sprint(passing, " at ", time.Since(began))) },
			}).Run(ctx)
			if got := strings.Join(verdicts, ", "); got != c.want {
				t.Errorf("%s: got %q, want %q", name, got, c.want)
			}
		})
	}
}
