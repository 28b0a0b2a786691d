//go:build linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// plan is what a trial is asked to do.
type plan struct {
	Scenario, Script, Lab string
	Rows                  []string
	Size                  float64
	Settle, Timeout       time.Duration
	Keep                  bool
}

// outcome is a trial's answer. After an error, it has the figures that came before.
type outcome struct {
	Figures map[string]float64
	Error   string
	Dir     string
}

// trial is one scenario on one side.
type trial struct {
	plan
	outcome
	fail context.CancelCauseFunc

	// These are set by launch.
	launched time.Time
	config   *rest.Config
	client   *kubernetes.Clientset
}

// runTrial needs a sandbox, whose end also ends the cluster.
func runTrial(ctx context.Context, encoded string) error {
	if os.Getenv("LAB_HOST") == "" {
		return errors.New("-trial works only inside lab/sandbox")
	}
	t := &trial{Figures: map[string]float64{}}
	if err := json.Unmarshal([]byte(encoded), &t.plan); err != nil {
		return err
	}
	all := scenarios()
	i := slices.IndexFunc(all, func(s scenario) bool { return s.name == t.Scenario })
	if i < 0 {
		return fmt.Errorf("no scenario is called %q", t.Scenario)
	}
	ctx, cancel := context.WithTimeout(ctx, t.Timeout)
	defer cancel()
	ctx, t.fail = context.WithCancelCause(ctx)
	if err := all[i].run(ctx, t); err != nil {
		t.Error = errors.Join(err, context.Cause(ctx)).Error()
	}
	return json.NewEncoder(os.Stdout).Encode(t.outcome)
}

func (t *trial) wants(rows ...string) bool {
	return slices.ContainsFunc(rows, func(name string) bool { return slices.Contains(t.Rows, name) })
}

func (t *trial) count(atFullSize int) int { return max(1, int(float64(atFullSize)*t.Size)) }

// shape says which parts of a cluster run.
type shape int

const (
	oneNode shape = iota
	twoNodes
	controlPlane
	// apiAlone is upstream's etcd and API server. Proa has no smaller form than its control plane.
	apiAlone
)

// launch starts a cluster, and returns as soon as it has a kubeconfig, which may be before it answers.
func (t *trial) launch(ctx context.Context, parts shape) error {
	if err := awaitRegistry(ctx); err != nil {
		return err
	}
	t.Dir = filepath.Join(os.Getenv("LAB"), "run", fmt.Sprintf("bench-%s-%d", t.Script, time.Now().UnixNano()))
	nodes := strconv.Itoa(map[shape]int{oneNode: 1, twoNodes: 2}[parts])
	script := exec.Command(filepath.Join(t.Lab, t.Script), "--nodes", nodes, "sleep", "infinity") //nolint:noctx // the sandbox ends it
	script.Env = append(os.Environ(), "NEW_CLUSTER_DIR="+t.Dir)
	if parts == apiAlone {
		script.Env = append(script.Env, "UPSTREAM_PARTS=api")
	}
	script.Stderr = os.Stderr
	if err := script.Start(); err != nil {
		return err
	}
	go func() { t.fail(errors.Join(errors.New("the cluster did not start"), script.Wait())) }()

	err := retry(ctx, func() error {
		text, err := os.ReadFile(filepath.Join(t.Dir, "started"))
		if err != nil {
			return err
		}
		nanoseconds, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
		if err != nil {
			return err
		}
		t.launched = time.Unix(0, nanoseconds)
		t.config, err = clientcmd.BuildConfigFromFlags("", filepath.Join(t.Dir, "admin.conf"))
		return err
	})
	if err != nil {
		return err
	}
	t.client, err = t.connect()
	return err
}

// launchReady is launch, but waits until the API is ready and pods can be created.
func (t *trial) launchReady(ctx context.Context, parts shape) error {
	if err := t.launch(ctx, parts); err != nil {
		return err
	}
	if err := t.awaitReadyz(ctx); err != nil {
		return err
	}
	return retry(ctx, func() error { return t.ensureAccount(ctx) })
}

func (t *trial) awaitReadyz(ctx context.Context) error {
	return retry(ctx, func() error { return t.client.RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error() })
}

// connect returns a client with a connection of its own.
func (t *trial) connect() (*kubernetes.Clientset, error) {
	config := rest.CopyConfig(t.config)
	config.QPS, config.ContentType, config.DisableCompression = -1, runtime.ContentTypeProtobuf, true
	config.WarningHandler = rest.NoWarnings{}
	config.Dial = (&net.Dialer{}).DialContext // keeps client-go from sharing its transport
	return kubernetes.NewForConfig(config)
}

// awaitRegistry lets the sandbox finish starting, so that it takes no CPU from what is timed.
func awaitRegistry(ctx context.Context) error {
	return retry(ctx, func() error {
		conn, err := (&net.Dialer{}).DialContext(ctx, "tcp", os.Getenv("LAB_REGISTRY"))
		if err != nil {
			return fmt.Errorf("reach the lab's registry: %w", err)
		}
		return conn.Close()
	})
}

// retry calls try until it succeeds. Each pause is a hundredth of the time so far, so a slow start
// loses little CPU to the asking, and a quick one is still timed to a millisecond.
func retry(ctx context.Context, try func() error) error {
	for began := time.Now(); ; {
		err := try()
		if err == nil || pause(ctx, max(time.Millisecond, time.Since(began)/100)) != nil {
			return err
		}
	}
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
