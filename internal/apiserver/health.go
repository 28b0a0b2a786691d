package apiserver

import (
	"context"
	"fmt"
	"net/http"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/version"

	"github.com/proa-project/proa/internal/api"
	"github.com/proa-project/proa/internal/kinds"
)

const storeCheckLimit = 2 * time.Second

var healthChecks = [...]string{"ping", "etcd", "started"}

func (s *Server) gitVersion() string { return "v1.37.2+proa." + s.config.Release }

func (s *Server) version() *version.Info {
	v := &version.Info{
		Major: "1", Minor: "37", EmulationMajor: "1", EmulationMinor: "37", MinCompatibilityMajor: "1", MinCompatibilityMinor: "36",
		GitVersion: s.gitVersion(), GitTreeState: "clean", BuildDate: "1970-01-01T00:00:00Z",
		GoVersion: runtime.Version(), Compiler: runtime.Compiler, Platform: runtime.GOOS + "/" + runtime.GOARCH,
	}
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range build.Settings {
			switch {
			case setting.Key == "vcs.revision":
				v.GitCommit = setting.Value
			case setting.Key == "vcs.time":
				v.BuildDate = setting.Value
			case setting.Key == "vcs.modified" && setting.Value == "true":
				v.GitTreeState = "dirty"
			}
		}
	}
	return v
}

// check runs one health check. The store's is called etcd, as that is the name that probes ask for.
func (x *exchange) check(name string) error {
	switch {
	case name == "etcd":
		ctx, cancel := context.WithTimeout(x.r.Context(), storeCheckLimit)
		defer cancel()
		return x.api.Store().CatchUp(ctx)
	case name == "started" && x.config.Ready != nil:
		return x.config.Ready()
	}
	return nil
}

// probe is check, recorded for /metrics/slis.
func (x *exchange) probe(endpoint, name string) error {
	err, passed, status := x.check(name), 1.0, "success"
	if err != nil {
		passed, status = 0, "error"
	}
	x.metrics.health.WithLabelValues(name, endpoint).Set(passed)
	x.metrics.healthChecks.WithLabelValues(name, status, endpoint).Inc()
	return err
}

func (x *exchange) serveHealth(endpoint, only string) error {
	checks := healthChecks[:]
	if endpoint == "livez" {
		checks = checks[:2]
	}
	if only != "" {
		if !slices.Contains(checks, only) {
			return errNoPage
		}
		if err := x.probe(endpoint, only); err != nil {
			return x.replyText(http.StatusInternalServerError, fmt.Sprintf("internal server error: %v\n", err))
		}
		return x.replyText(http.StatusOK, "ok")
	}
	var report strings.Builder
	failed := false
	for _, name := range checks {
		switch {
		case slices.Contains(x.query()["exclude"], name):
			fmt.Fprintf(&report, "[+]%s excluded: ok\n", name)
		case x.probe(endpoint, name) != nil:
			failed = true
			fmt.Fprintf(&report, "[-]%s failed: reason withheld\n", name) // anyone may ask; the check's own path needs a right
		default:
			fmt.Fprintf(&report, "[+]%s ok\n", name)
		}
	}
	switch {
	case failed:
		return x.replyText(http.StatusInternalServerError, report.String()+endpoint+" check failed\n")
	case x.query().Has("verbose"):
		return x.replyText(http.StatusOK, report.String()+endpoint+" check passed\n")
	}
	return x.replyText(http.StatusOK, "ok")
}

// serveComponents answers for ComponentStatus, the one kind that is read but not stored. The
// scheduler and controllers are in this process, and so are as healthy as it is.
func (x *exchange) serveComponents(k *kinds.Kind) error {
	list := &api.List{}
	for _, c := range [][2]string{{"controller-manager", "started"}, {"etcd-0", "etcd"}, {"scheduler", "started"}} {
		condition := corev1.ComponentCondition{Type: corev1.ComponentHealthy, Status: corev1.ConditionTrue, Message: "ok"}
		if err := x.check(c[1]); err != nil {
			condition.Status, condition.Message, condition.Error = corev1.ConditionFalse, "", err.Error()
		}
		status := &corev1.ComponentStatus{TypeMeta: typeOf(k), Conditions: []corev1.ComponentCondition{condition}}
		if status.Name = c[0]; status.Name == x.req.Key.Name {
			return x.replyItem(http.StatusOK, k, api.Item{Object: status})
		}
		list.Items = append(list.Items, api.Item{Object: status})
	}
	if x.req.Key.Name != "" {
		return apierrors.NewNotFound(k.Resource().GroupResource(), x.req.Key.Name)
	}
	return x.replyList(k, list)
}
