//go:build linux

// Bench measures Proa against upstream Kubernetes, with one client, and prints both figures, their
// ratio and the target. See README.md for the method.
//
// Each trial is this program again, inside a sandbox of the lab's, with a cluster of its own.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"
)

// The lab's scripts that start each side.
const (
	upstream = "upstream"
	product  = "product"
)

type options struct {
	lab     string
	side    string
	runs    int
	size    float64
	settle  time.Duration
	timeout time.Duration
	keep    bool
	chart   string
}

func main() {
	var o options
	flag.StringVar(&o.lab, "lab", "lab", "the `folder` of the lab's scripts")
	flag.StringVar(&o.side, "side", "both", "both, proa or upstream")
	flag.IntVar(&o.runs, "runs", 1, "report the median of this many runs")
	flag.Float64Var(&o.size, "size", 1, "multiply the counts of nodes, pods and requests")
	flag.DurationVar(&o.settle, "settle", 10*time.Second, "how long a cluster rests before it counts as idle")
	flag.DurationVar(&o.timeout, "timeout", 10*time.Minute, "give up on a trial after this long")
	flag.BoolVar(&o.keep, "keep", false, "keep the clusters' logs and data, as is done after a failure")
	flag.StringVar(&o.chart, "chart", "", "draw the ratios to upstream in this SVG `file`")
	inside := flag.String("trial", "", "used by the benchmark itself, inside a sandbox")
	flag.Usage = func() {
		fmt.Fprint(os.Stderr, "usage: go run ./bench [flags] [AREA | ROW]...\n\n")
		flag.PrintDefaults()
		fmt.Fprintln(os.Stderr)
		printCatalog(os.Stderr, scenarios())
	}
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if *inside != "" {
		err = runTrial(ctx, *inside)
	} else {
		err = o.compare(ctx, flag.Args())
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

const briefRuns = 3

// compare runs the chosen rows. A failed trial leaves its rows blank, and the others still run.
func (o *options) compare(ctx context.Context, names []string) error {
	if o.side != "both" && o.side != "proa" && o.side != upstream {
		return fmt.Errorf("-side is %q; use both, proa or upstream", o.side)
	}
	if o.runs < 1 || o.size <= 0 {
		return errors.New("-runs and -size must be more than 0")
	}
	chosen, err := choose(scenarios(), names)
	if err != nil {
		return err
	}
	if o.lab, err = filepath.Abs(o.lab); err != nil {
		return err
	}
	var failures error
	var bars []bar
	printHeader(os.Stdout)
	for _, s := range chosen {
		subject := plan{Scenario: s.name, Script: product, Lab: o.lab, Size: o.size, Settle: o.settle, Timeout: o.timeout, Keep: o.keep}
		for _, r := range s.rows {
			subject.Rows = append(subject.Rows, r.name)
		}
		baseline := subject
		if s.againstTenth {
			baseline.Size /= 10
		} else {
			baseline.Script = upstream
		}
		baselines, subjects := samples{}, samples{}
		runs := o.runs
		if s.brief {
			runs = max(runs, briefRuns)
		}
		for range runs { // in turns, so that a slow spell of the machine falls on both
			failures = errors.Join(failures, o.measure(ctx, baseline, baselines), o.measure(ctx, subject, subjects))
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		for _, r := range s.rows {
			printRow(os.Stdout, r, baselines.median(r.name), subjects.median(r.name))
			if ratio, verdict := r.judge(baselines.median(r.name), subjects.median(r.name)); verdict != "" && r.target >= 1 {
				bars = append(bars, bar{r, ratio})
			}
		}
	}
	if o.chart != "" {
		failures = errors.Join(failures, os.WriteFile(o.chart, []byte(chart(bars)), 0o644))
	}
	return failures
}

// measure runs one trial in a sandbox, unless -side leaves it out, and adds its figures to into.
func (o *options) measure(ctx context.Context, p plan, into samples) error {
	if o.side != "both" && (o.side == upstream) != (p.Script == upstream) {
		return nil
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	encoded, err := json.Marshal(p)
	if err != nil {
		return err
	}
	syscall.Sync() // or this trial's first sync would wait for what the last one wrote
	command := exec.CommandContext(ctx, filepath.Join(o.lab, "sandbox"), self, "-trial", string(encoded))
	command.Cancel = func() error { return command.Process.Signal(syscall.SIGTERM) } // so that it cleans up
	command.Stderr = os.Stderr
	output, failure := command.Output()
	var result outcome
	if err := json.NewDecoder(bytes.NewReader(output)).Decode(&result); err != nil {
		return fmt.Errorf("run %s on %s: %w; run as root from the project's folder, after lab/setup", p.Scenario, p.Script, errors.Join(failure, err))
	}
	for name, value := range result.Figures {
		into[name] = append(into[name], value)
	}
	switch {
	case result.Error != "":
		return fmt.Errorf("%s on %s: %s (logs: %s)", p.Scenario, p.Script, result.Error, result.Dir)
	case p.Keep:
		fmt.Fprintln(os.Stderr, "kept", result.Dir)
		return nil
	}
	return os.RemoveAll(result.Dir)
}
