//go:build linux

package main

import (
	"context"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
)

// row is one figure, and what it must reach.
type row struct {
	area, name, unit string
	// target is the least ratio to the baseline that passes. With none, Proa's figure must be at most limit.
	target, limit float64
	work          string
}

const podsPerSecond = "pods/s"

// scenario measures some rows on one new cluster.
type scenario struct {
	name string
	run  func(context.Context, *trial) error
	rows []row
	// againstTenth makes the baseline Proa itself at a tenth of the size.
	againstTenth bool
	// brief is set if a figure comes from well under a second, so that one trial says little.
	brief bool
}

func scenarios() []scenario {
	return []scenario{
		{name: "start", run: start, brief: true, rows: []row{
			{"start", "boot", "ms", 20, 0, "launch on an empty disk until the node is Ready"},
			{"start", "first-pod", "ms", 12, 0, "launch until a pod is Ready, its image pulled from the lab"},
			{"start", "pod-start", "ms", 15, 0, "create until a watch shows Ready, image present; median of 11"},
			{"start", "idle-memory", "MB", 10, 0, "one node and one pod"},
		}},
		{name: "api", run: requests, brief: true, rows: []row{
			{"api", "api-ready", "ms", 20, 0, "launch with no node until /readyz, against etcd and the API server alone"},
			{"api", "create-configmap", "µs", 10, 0, "CPU to create a 1 KB ConfigMap"},
			{"api", "create-pod", "µs", 10, 0, "CPU to create a pod"},
			{"api", "patch-pod", "µs", 10, 0, "CPU to patch a pod's label"},
			{"api", "apply-pod", "µs", 5, 0, "CPU for a server-side apply to a pod"},
			{"api", "get-pod", "µs", 10, 0, "CPU to get a pod"},
			{"api", "list-pods", "ms", 4, 0, "CPU to list 5,000 pods as JSON"},
		}},
		{name: "proatest", run: firstCreate, brief: true, rows: []row{
			{"proatest", "first-create", "ms", 100, 0, "Start until the first create returns, against etcd and the API server alone"},
		}},
		{name: "namespace", run: deleteNamespace, rows: []row{
			{"namespace", "delete-namespace", "ms", 50, 0, "delete one that holds 200 ConfigMaps, until it is gone"},
		}},
		{name: "spread", run: scheduleSpread, rows: []row{
			{"scheduling", "spread", podsPerSecond, 30, 0, "one Deployment of 10,000 zone-spread pods on 1,000 simulated nodes"},
			{"scheduling", "spread-memory", "MB", 6, 0, "memory that this adds"},
		}},
		{name: "anti-affinity", run: scheduleApart, rows: []row{
			{"scheduling", "anti-affinity", podsPerSecond, 10, 0, "two Deployments of 1,000, each with one pod a node at most"},
		}},
		{name: "shapes", run: scheduleShapes, rows: []row{
			{"scheduling", "shapes", podsPerSecond, 10, 0, "1,000 Deployments of 2, each with requests of its own"},
		}},
		{name: "preemption", run: schedulePreempting, rows: []row{
			{"scheduling", "preemption", podsPerSecond, 10, 0, "500 pods that each evict two from 1,000 full nodes"},
		}},
		{name: "scale", run: scale, againstTenth: true, rows: []row{
			{"scale", "scale-time", "µs", 1 / 1.5, 0, "time for each of 150,000 pods on 5,000 nodes, against Proa at a tenth of that"},
			{"scale", "scale-memory", "KB", 1 / 1.5, 0, "memory for each of those pods, likewise"},
			{"scale", "scale-write", "ms", 0, 50, "99th percentile of a single write meanwhile"},
		}},
		{name: "network", run: network, rows: []row{
			{"network", "endpoint", "ms", 10, 0, "a watch shows a pod Ready until its Service sends it traffic; median of 5"},
			{"network", "endpoint-5000", "ms", 10, 0, "the same among 5,000 other Services"},
			{"network", "dns-answer", "µs", 2, 0, "CPU for a DNS answer"},
			{"network", "requests-near", requestsPerSecond, 1, 0, "from a pod through a Service to a pod on its node"},
			{"network", "requests-far", requestsPerSecond, 1, 0, "the same to a pod on another node"},
		}},
		{name: "storage", run: claim, rows: []row{
			{"storage", "claim", "ms", 5, 0, "a claim and its pod, from creation until Ready, with the same CSI driver; median of 5"},
		}},
		{name: "etcd", run: onEtcd, rows: []row{
			{"etcd", "etcd-create", "µs", 2, 0, "CPU to create a ConfigMap on the same three members, theirs included"},
		}},
		{name: "node", run: node, rows: []row{
			{"node", "idle-cpu", "mCPU", 20, 0, "one node and one pod"},
			{"node", "idle-writes", "KB/min", 0, 0, "likewise, bytes sent to the disk"},
			{"node", "edit-configmap", "ms", 500, 0, "edit a ConfigMap until a pod that mounts it has seen that and exited"},
			{"node", "deployment", "ms", 10, 0, "a Deployment of 100 until all are Ready"},
			{"node", "pod-memory", "MB", 25, 0, "the cluster's own memory for each of those pods"},
			{"node", "rolling-update", "ms", 10, 0, "a rolling update of 20 until all the new pods are Ready"},
		}},
	}
}

// choose narrows scenarios to the rows and areas that are named. No name chooses all.
func choose(all []scenario, names []string) ([]scenario, error) {
	if len(names) == 0 {
		return all, nil
	}
	var chosen []scenario
	known := map[string]bool{}
	for _, s := range all {
		s.rows = slices.DeleteFunc(s.rows, func(r row) bool {
			known[r.area], known[r.name] = true, true
			return !slices.Contains(names, r.area) && !slices.Contains(names, r.name)
		})
		if len(s.rows) > 0 {
			chosen = append(chosen, s)
		}
	}
	for _, name := range names {
		if !known[name] {
			return nil, fmt.Errorf("no row or area is called %q; -help lists them, and flags go first", name)
		}
	}
	return chosen, nil
}

// samples holds each row's figure from every run.
type samples map[string][]float64

// median is NaN for a row that was not measured.
func (s samples) median(name string) float64 { return quantile(s[name], 0.5) }

func quantile(values []float64, q float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(values))
	at := q * float64(len(sorted)-1)
	below, above := sorted[int(at)], sorted[int(math.Ceil(at))]
	return below + (above-below)*(at-math.Floor(at))
}

// judge returns how many times better Proa is, and whether that meets the row's target.
func (r row) judge(baseline, proa float64) (ratio float64, verdict string) {
	ratio = baseline / proa
	if r.unit == podsPerSecond || r.unit == requestsPerSecond {
		ratio = proa / baseline
	}
	switch {
	case math.IsNaN(proa) || r.target > 0 && math.IsNaN(baseline):
		return ratio, ""
	case r.target > 0 && ratio >= r.target || r.target == 0 && proa <= r.limit:
		return ratio, "met"
	}
	return ratio, "MISSED"
}

const columns = "%-11s %-17s %14s %14s %8s %10s  %s\n"

func printHeader(w io.Writer) {
	_, _ = fmt.Fprintf(w, columns, "AREA", "ROW", "BASELINE", "PROA", "RATIO", "TARGET", "")
}

func printRow(w io.Writer, r row, baseline, proa float64) {
	ratio, verdict := r.judge(baseline, proa)
	unit, target := " "+r.unit, figure(r.target, "×")
	if r.target == 0 {
		target = "≤" + figure(r.limit, unit)
	}
	_, _ = fmt.Fprintf(w, columns, r.area, r.name, figure(baseline, unit), figure(proa, unit), figure(ratio, "×"), target, verdict)
}

// figure rounds to three significant digits, or to a whole number if that is finer.
func figure(value float64, unit string) string {
	switch {
	case math.IsNaN(value) || math.IsInf(value, 0):
		return "-"
	case math.Abs(value) >= 100:
		return strconv.FormatFloat(value, 'f', 0, 64) + unit
	}
	return strconv.FormatFloat(value, 'g', 3, 64) + unit
}

func printCatalog(w io.Writer, all []scenario) {
	var text strings.Builder
	for _, s := range all {
		for _, r := range s.rows {
			fmt.Fprintf(&text, "%-11s %-17s %s\n", r.area, r.name, r.work)
		}
	}
	_, _ = io.WriteString(w, text.String())
}
