package shutdown_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/godbus/dbus/v5"
	"github.com/godbus/dbus/v5/prop"
	corev1 "k8s.io/api/core/v1"

	"github.com/proa-project/proa/internal/node/lifecycle"
	"github.com/proa-project/proa/internal/node/shutdown"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// pods is one static pod, which is critical, and one ordinary pod.
type pods chan string

func (pods) Pods() []*lifecycle.View {
	return []*lifecycle.View{{Pod: &corev1.Pod{}, Static: true}, {Pod: &corev1.Pod{}}}
}

func (p pods) Evict(v *lifecycle.View, e lifecycle.Eviction) <-chan struct{} {
	p <- fmt.Sprint(e.Reason, " critical=", v.Critical(), " within ", e.Grace.Round(time.Minute))
	ended := make(chan struct{})
	close(ended)
	return ended
}

// privateBus stands in for the system's.
func privateBus(t *testing.T) {
	if _, err := exec.LookPath("dbus-daemon"); err != nil {
		t.Skip(err)
	}
	daemon := exec.CommandContext(t.Context(), "dbus-daemon", "--session", "--nofork", "--print-address", "--address=unix:dir="+t.TempDir())
	output := must(daemon.StdoutPipe())
	must(0, daemon.Start())
	t.Cleanup(func() { _ = daemon.Wait() })
	t.Setenv("DBUS_SYSTEM_BUS_ADDRESS", strings.TrimSpace(must(bufio.NewReader(output).ReadString('\n'))))
}

func TestAShutdownWaitsForPodsAndCanBeCalledOff(t *testing.T) {
	const name, manager, path = "org.freedesktop.login1", "org.freedesktop.login1.Manager", "/org/freedesktop/login1"
	privateBus(t)
	logind := must(dbus.ConnectSystemBus(dbus.WithContext(t.Context())))
	must(logind.RequestName(name, 0))
	properties := must(prop.Export(logind, path, prop.Map{manager: {
		"InhibitDelayMaxUSec": {Value: uint64((30 * time.Minute).Microseconds())}, "PreparingForShutdown": {Value: false},
	}}))
	seen := make(pods, 8)
	locks := make(chan [2]*os.File, 2)
	must(0, logind.ExportMethodTable(map[string]any{"Inhibit": func(what, _, _, mode string) (dbus.UnixFD, *dbus.Error) {
		held, lock, _ := os.Pipe()
		locks <- [2]*os.File{held, lock}
		seen <- mode + " " + what
		return dbus.UnixFD(lock.Fd()), nil
	}}, path, manager))
	announce := func(underway bool) {
		properties.SetMust(manager, "PreparingForShutdown", underway)
		must(0, logind.Emit(path, manager+".PrepareForShutdown", underway))
	}
	want := func(all ...string) {
		t.Helper()
		for _, next := range all {
			if got := <-seen; got != next {
				t.Fatalf("got %q, want %q", got, next)
			}
		}
	}

	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	delayer := &shutdown.Delayer{
		Grace: time.Hour, Pods: seen, Changed: func(underway bool) { seen <- fmt.Sprint("underway=", underway) }, Log: slog.New(slog.NewTextHandler(t.Output(), nil)),
	}
	running.Go(func() { _ = delayer.Run(ctx) })
	want("delay shutdown")
	announce(true)
	want("underway=true", "Terminated critical=false within 20m0s", "Terminated critical=true within 30m0s")
	lock := <-locks
	must(0, lock[1].Close())
	must(io.ReadAll(lock[0])) // ends once the delayer has let go too
	announce(false)
	want("underway=false", "delay shutdown")
}
