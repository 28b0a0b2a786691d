package sandbox

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/proa-project/proa/internal/runtime/mounts"
)

const (
	apiPort    = 6443
	nameLength = 32 // its sockets' paths must fit in 108 bytes
	dataSuffix = ".data"
)

// home holds the named sandboxes and the cache of images.
func home() string {
	dir, _ := filepath.Abs(cmp.Or(os.Getenv("PROA_SANDBOX_HOME"), "/var/lib/proa-sandboxes"))
	return dir
}

// makeHome lets a caller of sudo reach their kubeconfig, whatever the umask.
func makeHome() error {
	if covered(home()) {
		return fmt.Errorf("each node has its own %s; choose another PROA_SANDBOX_HOME", home())
	}
	if _, err := os.Stat(home()); err == nil {
		return nil
	}
	return errors.Join(os.MkdirAll(home(), 0o711), os.Chmod(home(), 0o711))
}

func (p plan) controlSocket() string { return filepath.Join(p.Dir, "control") }

func (p plan) record() string { return filepath.Join(p.Dir, "sandbox.json") }

func (p plan) hostKubeconfig() string { return strings.TrimSuffix(p.Dir, dataSuffix) + ".conf" }

func named(name string) (plan, error) {
	if len(name) > nameLength || len(validation.IsDNS1123Label(name)) > 0 {
		return plan{}, fmt.Errorf("%q cannot name a sandbox: use up to %d lower-case letters, digits and hyphens", name, nameLength)
	}
	return plan{Name: name, Dir: filepath.Join(home(), name+dataSuffix), Number: 1}, needRoot()
}

func find(name string) (plan, error) {
	p, err := named(name)
	if err != nil {
		return p, err
	}
	if _, err = os.Stat(p.Dir); errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("there is no sandbox named %s; proa sandbox list shows them", name)
	}
	return p, err
}

// claim locks a sandbox's folder, or returns nil if it is in use. Its janitor holds that lock to the end.
func (p plan) claim() (*os.File, error) {
	dir, err := os.Open(p.Dir)
	if err != nil {
		return nil, err
	}
	if err = unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
		return dir, nil
	}
	if errors.Is(err, unix.EWOULDBLOCK) {
		err = nil
	}
	return nil, errors.Join(err, dir.Close())
}

func (p plan) removeFiles() error {
	if p.Name != "" {
		if err := mounts.RemoveAll(p.hostKubeconfig()); err != nil {
			return err
		}
	}
	return mounts.RemoveAll(p.Dir)
}

// Create starts a sandbox that runs until it is deleted, and returns once it is ready.
func Create(ctx context.Context, name string, options Options) (Info, error) {
	p, err := named(name)
	if err := errors.Join(err, options.check()); err != nil {
		return Info{}, err
	}
	p.Options, p.Caller = options, sudoCaller()
	if err := makeHome(); err != nil {
		return Info{}, err
	}
	// Its streams are pipes, so that whoever reads ours sees their end when we exit.
	var output, errorOutput io.Reader
	keeper, err := startHelper(keeperRole, p, func(cmd *exec.Cmd) (err error) {
		cmd.Stdin, cmd.Stderr, cmd.SysProcAttr = os.Stdin, nil, &syscall.SysProcAttr{Setsid: true}
		if output, err = cmd.StdoutPipe(); err != nil {
			return err
		}
		if errorOutput, err = cmd.StderrPipe(); err != nil {
			return err
		}
		return cmd.Start()
	})
	if err != nil {
		return Info{}, err
	}
	defer func() { _ = keeper.pipe.Close() }()
	defer context.AfterFunc(ctx, func() { _ = keeper.pipe.Close() })()
	said := make(chan struct{})
	go func() { _, _ = io.Copy(os.Stderr, errorOutput); close(said) }()
	if line, _ := bufio.NewReader(output).ReadString('\n'); line != "ready\n" {
		<-said
		_ = keeper.Wait()
		return Info{}, fmt.Errorf("sandbox %s was not created", name)
	}
	if _, err := keeper.pipe.Write([]byte{0}); err != nil {
		return Info{}, err
	}
	return p.describe(), nil
}

// keep runs a named sandbox. It ends it if the creator goes before having seen it ready.
func keep(p plan, creator *os.File) (int, error) {
	go func() {
		if _, err := creator.Read(make([]byte, 1)); err != nil {
			_ = unix.Kill(os.Getpid(), unix.SIGTERM)
		}
	}()
	p.Publish = append(p.Publish, Port{Inside: apiPort})
	return p.run()
}

// stay is what node 1 of a named sandbox does in place of a command.
func (n *node) stay() error {
	record, err := json.Marshal(Info{Name: n.Name, Nodes: n.Nodes, Created: time.Now(), Server: n.Server, Kubeconfig: n.hostKubeconfig()})
	if err := errors.Join(err, n.copyKubeconfig(n.hostKubeconfig(), n.Server), os.WriteFile(n.record(), record, 0o600), os.Chdir("/")); err != nil {
		return err
	}
	fmt.Println("ready")
	select {}
}

// copyKubeconfig gives the caller the administrator's credentials, for another server's address if one is named.
func (n *node) copyKubeconfig(to, server string) error {
	config, err := clientcmd.LoadFromFile(kubeconfig)
	if err != nil {
		return err
	}
	for _, cluster := range config.Clusters {
		cluster.Server = cmp.Or(server, cluster.Server)
	}
	if err := clientcmd.WriteToFile(*config, to); err != nil {
		return err
	}
	return n.Caller.give(to)
}

func (p plan) describe() Info {
	info := Info{Name: p.Name, State: "starting"}
	if record, err := os.ReadFile(p.record()); err == nil && json.Unmarshal(record, &info) == nil {
		info.State = "running"
	}
	if lock, _ := p.claim(); lock != nil {
		info.State, _ = "stopped", lock.Close() // by a reboot
	}
	return info
}

// List returns the named sandboxes.
func List() (all []Info, err error) {
	if err := needRoot(); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(home())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if name, is := strings.CutSuffix(entry.Name(), dataSuffix); is {
			if p, err := named(name); err == nil {
				all = append(all, p.describe())
			}
		}
	}
	return all, err
}

// Delete ends a named sandbox, and returns once nothing of it is left.
func Delete(ctx context.Context, name string) error {
	p, err := find(name)
	if err != nil {
		return err
	}
	// It asks again and again, as a sandbox that is starting does not listen yet, and ctx could not end a wait for the lock.
	for ; ; time.Sleep(10 * time.Millisecond) {
		switch lock, err := p.claim(); {
		case errors.Is(err, fs.ErrNotExist):
			return nil
		case err != nil || ctx.Err() != nil:
			return cmp.Or(err, ctx.Err())
		case lock != nil:
			return errors.Join(p.removeFiles(), lock.Close())
		}
		_, _ = control(ctx, p.controlSocket(), http.MethodDelete, "/", nil) // it ends without an answer
	}
}
