// Package plugin finds the drivers that announce themselves with a socket in plugins_registry.
package plugin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	registrationapi "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

// Handler takes on the drivers of one type.
type Handler interface {
	// Accept returns what looks after a driver until its ctx ends, or why the driver is refused.
	Accept(ctx context.Context, info *registrationapi.PluginInfo) (serve func(context.Context), err error)
}

// Registry is the folder and those who want to know of it.
type Registry struct {
	Dir string
	// Handlers are by type, such as CSIPlugin.
	Handlers map[string]Handler
	Log      *slog.Logger
}

// Dial returns a connection to a socket, which is made when it is first used and whenever it is lost.
func Dial(socket string) (*grpc.ClientConn, error) {
	retry := backoff.DefaultConfig
	retry.BaseDelay, retry.MaxDelay = 20*time.Millisecond, 5*time.Second
	return grpc.NewClient("passthrough:///localhost", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: retry, MinConnectTimeout: 10 * time.Second}),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return (&net.Dialer{}).DialContext(ctx, "unix", socket)
		}))
}

// Serve serves on a socket that only its owner can use, until ctx ends.
func Serve(ctx context.Context, socket string, register func(*grpc.Server)) error {
	_ = os.Remove(socket) // if it matters, listening fails
	if err := os.MkdirAll(filepath.Dir(socket), 0o750); err != nil {
		return err
	}
	listener, err := (&net.ListenConfig{}).Listen(ctx, "unix", socket)
	if err != nil {
		return err
	}
	server := grpc.NewServer(grpc.WaitForHandlers(true))
	register(server)
	defer context.AfterFunc(ctx, server.Stop)()
	if err := server.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}

// Run follows the folder until ctx ends.
func (r *Registry) Run(ctx context.Context) error {
	// Drivers mount the folder beside it too, and expect it to be there.
	if err := errors.Join(os.MkdirAll(r.Dir, 0o750), os.MkdirAll(filepath.Join(filepath.Dir(r.Dir), "plugins"), 0o750)); err != nil {
		return err
	}
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return fmt.Errorf("watch for drivers: %w; raise the sysctl fs.inotify.max_user_instances", err)
	}
	defer func() { _ = watcher.Close() }()
	var drivers sync.WaitGroup
	defer drivers.Wait()
	known := map[string]context.CancelFunc{}
	find := func(root string) {
		_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			switch {
			case err != nil: // it has gone again
			case entry.IsDir():
				_ = watcher.Add(path)
			case entry.Type() == fs.ModeSocket && known[path] == nil && !strings.HasPrefix(entry.Name(), "."):
				life, end := context.WithCancel(ctx)
				known[path] = end
				drivers.Go(func() { r.follow(life, path) })
			}
			return nil
		})
	}
	for find(r.Dir); ; {
		select {
		case <-ctx.Done():
			return nil
		case _ = <-watcher.Errors: // events were lost
			find(r.Dir)
		case event := <-watcher.Events:
			if end := known[event.Name]; end != nil && event.Has(fsnotify.Create|fsnotify.Remove|fsnotify.Rename) {
				end()
				delete(known, event.Name)
			}
			find(event.Name)
		}
	}
}

// follow registers the driver behind a socket, trying again until it works or the socket goes.
func (r *Registry) follow(ctx context.Context, socket string) {
	for pause := time.Second; ; pause = min(2*pause, 2*time.Minute) {
		serve, err := r.register(ctx, socket)
		if err == nil {
			serve(ctx)
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
			r.Log.Warn("cannot register a driver", "socket", socket, "error", err)
		}
	}
}

func (r *Registry) register(ctx context.Context, socket string) (func(context.Context), error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	conn, err := Dial(socket)
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	driver := registrationapi.NewRegistrationClient(conn)
	info, err := driver.GetInfo(ctx, &registrationapi.InfoRequest{}, grpc.WaitForReady(true))
	if err != nil {
		return nil, err
	}
	if info.Endpoint == "" {
		info.Endpoint = socket
	}
	var serve func(context.Context)
	if handler := r.Handlers[info.Type]; handler != nil {
		serve, err = handler.Accept(ctx, info)
	} else {
		err = fmt.Errorf("this node supports no driver of type %s", info.Type)
	}
	verdict := &registrationapi.RegistrationStatus{PluginRegistered: err == nil}
	if err != nil {
		verdict.Error = err.Error()
	}
	_, _ = driver.NotifyRegistrationStatus(ctx, verdict) // the verdict stands whether or not it is heard
	return serve, err
}
