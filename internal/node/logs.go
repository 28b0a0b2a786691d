package node

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/util/flushwriter"
	"k8s.io/cri-client/pkg/logs"

	"github.com/proa-project/proa/internal/node/lifecycle"
	"github.com/proa-project/proa/internal/node/pull"
)

func (n *Node) serveLogs(w http.ResponseWriter, r *http.Request, view *lifecycle.View) {
	name, query := r.PathValue("container"), r.URL.Query()
	options, err := logOptions(query)
	var attempt int32
	status := view.Status(name)
	if err == nil {
		attempt, err = loggedRun(view.Pod.Name, name, status, flag(query, "previous"))
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Type", "text/plain")
	var out io.Writer
	if options.Follow = options.Follow && status.State.Running != nil && attempt == status.RestartCount; options.Follow {
		out = flushwriter.Wrap(w)
		_, _ = out.Write(nil) // sends the headers
	} else {
		buffered := bufio.NewWriterSize(w, 32<<10)
		defer func() { _ = buffered.Flush() }()
		out = buffered
	}
	path := lifecycle.LogPath(view.LogDir, name, uint32(attempt))
	if err := logs.ReadLogs(r.Context(), path, lifecycle.RuntimeID(status.ContainerID), options, n.Runtime, out, out); err != nil && !options.Follow {
		_, _ = fmt.Fprintf(out, "unable to retrieve container logs for %s", status.ContainerID)
	}
}

func flag(query url.Values, name string) bool {
	on, _ := strconv.ParseBool(query.Get(name))
	return on
}

func logOptions(query url.Values) (*logs.LogOptions, error) {
	var errs []error
	number := func(name string) *int64 {
		if !query.Has(name) {
			return nil
		}
		n, err := strconv.ParseUint(query.Get(name), 10, 63)
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", name, err))
		}
		return new(int64(n))
	}
	options := &logs.LogOptions{Follow: flag(query, "follow"), Timestamp: flag(query, "timestamps"), TailLines: number("tailLines"), LimitBytes: number("limitBytes")}
	if seconds := number("sinceSeconds"); seconds != nil {
		options.Since = time.Now().Add(-time.Duration(min(*seconds, math.MaxInt32)) * time.Second)
	}
	if query.Has("sinceTime") {
		errs = append(errs, options.Since.UnmarshalText([]byte(query.Get("sinceTime"))))
	}
	return options, errors.Join(errs...)
}

// loggedRun returns which run of a container a request for its log means.
func loggedRun(pod, container string, s *corev1.ContainerStatus, previous bool) (int32, error) {
	if s == nil {
		return 0, fmt.Errorf("container %q in pod %q is not available", container, pod)
	}
	ended, waiting := s.LastTerminationState.Terminated, s.State.Waiting
	switch {
	case previous && ended == nil:
		return 0, fmt.Errorf("previous terminated container %q in pod %q not found", container, pod)
	case previous && waiting == nil:
		return s.RestartCount - 1, nil
	case s.ContainerID != "":
		return s.RestartCount, nil
	case waiting == nil:
		return 0, fmt.Errorf("container %q in pod %q is terminated", container, pod)
	}
	why := waiting.Reason
	switch why {
	case pull.ReasonFailed:
		why = "image can't be pulled"
	case "ImagePullBackOff":
		why = "trying and failing to pull image"
	}
	return 0, fmt.Errorf("container %q in pod %q is waiting to start: %s", container, pod, why)
}
