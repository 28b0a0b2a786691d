// Package shutdown holds up the machine's shutdown, through systemd's logind, while its pods end.
package shutdown

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/proa-project/proa/internal/node/lifecycle"
)

const (
	logind  = "org.freedesktop.login1"
	manager = logind + ".Manager"
	path    = "/org/freedesktop/login1"
)

// Pods is a node's pods.
type Pods interface {
	Pods() []*lifecycle.View
	Evict(*lifecycle.View, lifecycle.Eviction) <-chan struct{}
}

// Delayer serves one node.
type Delayer struct {
	// Grace is how long all pods together get. Zero switches the delayer off.
	Grace time.Duration
	Pods  Pods
	// Changed hears that a shutdown has begun, or has been called off.
	Changed func(underway bool)
	Log     *slog.Logger
}

// Run returns nil when ctx ends. Without logind it warns, and tries again now and then.
func (d *Delayer) Run(ctx context.Context) error {
	for warned := false; d.Grace > 0 && ctx.Err() == nil; warned = true {
		if err := d.follow(ctx); ctx.Err() == nil && !warned {
			d.Log.Warn("cannot hold up a shutdown of this machine for its pods", "error", err)
		}
		select {
		case <-time.After(time.Minute):
		case <-ctx.Done():
		}
	}
	return nil
}

func (d *Delayer) follow(ctx context.Context) error {
	bus, err := dbus.ConnectSystemBus(dbus.WithContext(ctx))
	if err != nil {
		return fmt.Errorf("reach the system bus: %w", err)
	}
	defer func() { _ = bus.Close() }()
	signals := make(chan *dbus.Signal, 8)
	bus.Signal(signals)
	if err := bus.AddMatchSignal(dbus.WithMatchSender(logind), dbus.WithMatchInterface(manager), dbus.WithMatchMember("PrepareForShutdown")); err != nil {
		return err
	}
	service := bus.Object(logind, path)
	var allowed uint64
	if err := service.StoreProperty(manager+".InhibitDelayMaxUSec", &allowed); err != nil {
		return fmt.Errorf("ask logind how long it waits: %w", err)
	}
	grace := time.Duration(min(allowed, uint64(d.Grace.Microseconds()))) * time.Microsecond
	if grace < d.Grace {
		d.Log.Warn("logind allows pods less time than node.shutdownGrace; raise InhibitDelayMaxSec in logind.conf", "allowed", grace)
	}
	// Any user may send us a signal, so it only prompts us to ask.
	await := func(wanted bool) error {
		for range signals {
			var underway bool
			if err := service.StoreProperty(manager+".PreparingForShutdown", &underway); err != nil || underway == wanted {
				return err
			}
		}
		return errors.New("the system bus hung up")
	}
	for {
		var fd dbus.UnixFD
		if err := service.CallWithContext(ctx, manager+".Inhibit", 0, "shutdown", "Proa", "Pods are ending", "delay").Store(&fd); err != nil {
			return fmt.Errorf("ask logind for a delay: %w", err)
		}
		lock := os.NewFile(uintptr(fd), "inhibitor")
		if err := await(true); err != nil {
			return errors.Join(err, lock.Close())
		}
		d.Changed(true)
		deadline := time.Now().Add(grace)
		d.end(ctx, false, deadline.Add(-grace/3))
		d.end(ctx, true, deadline)
		if err := errors.Join(lock.Close(), await(false)); err != nil {
			return err
		}
		d.Changed(false)
	}
}

// end ends the critical pods or the others, and waits for them until the deadline.
func (d *Delayer) end(ctx context.Context, critical bool, deadline time.Time) {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	var ending []<-chan struct{}
	for _, view := range d.Pods.Pods() {
		if view.Critical() == critical {
			ending = append(ending, d.Pods.Evict(view, lifecycle.Eviction{
				Reason: "Terminated", Message: "Pod was terminated in response to imminent node shutdown.",
				Grace: time.Until(deadline), Disruption: true, KeepLogs: true,
			}))
		}
	}
	for _, ended := range ending {
		select {
		case <-ended:
		case <-ctx.Done():
		}
	}
}
