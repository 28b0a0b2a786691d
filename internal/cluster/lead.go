package cluster

import (
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/proa-project/proa/internal/cluster/bootstrap"
	"github.com/proa-project/proa/internal/controller"
)

// restartAfter keeps a part that panics at every start from spinning.
const restartAfter = time.Second

// lead adds a part that only one server of a cluster runs at a time. It may be run more than once.
func (s *Server) lead(name string, run func(context.Context) error) {
	s.duties = append(s.duties, func(ctx context.Context) error {
		for {
			if panicked, err := s.contained(ctx, name, run); !panicked {
				return err
			}
			select {
			case <-ctx.Done():
				return nil
			case <-time.After(restartAfter):
			}
		}
	})
}

func (s *Server) contained(ctx context.Context, name string, run func(context.Context) error) (panicked bool, err error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	defer func() {
		if cause := recover(); cause != nil {
			panicked = true
			s.options.Log.Error(fmt.Sprintf("the %s panicked, and starts again", name), "panic", cause, "stack", string(debug.Stack()))
		}
	}()
	return false, run(ctx)
}

// runDuties runs what was given to lead, whenever it is this server's turn.
func (s *Server) runDuties(ctx context.Context) error {
	return s.state.Lead(ctx, func(ctx context.Context) error { return controller.Together(ctx, s.duties...) })
}

// keepBuiltIns runs [bootstrap.Keep], anew whenever a server comes or goes.
func (s *Server) keepBuiltIns(ctx context.Context, config bootstrap.Config) error {
	for ctx.Err() == nil {
		others, changed := s.state.Others()
		config.OtherEndpoints = others
		keeping, stop := context.WithCancel(ctx)
		go func() {
			defer stop()
			for now := others; slices.Equal(now, others); now, changed = s.state.Others() {
				select {
				case <-changed:
				case <-keeping.Done():
					return
				}
			}
		}()
		err := bootstrap.Keep(keeping, config)
		if stop(); err != nil {
			return err
		}
	}
	return nil
}

// replacing lets a part that is run again register its metrics again.
type replacing struct{ prometheus.Registerer }

func (r replacing) MustRegister(collectors ...prometheus.Collector) {
	for _, c := range collectors {
		r.Unregister(c)
	}
	r.Registerer.MustRegister(collectors...)
}
