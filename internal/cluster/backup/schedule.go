package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
)

const (
	// nameLayout sorts by time, and marks the files that retention may delete.
	nameLayout       = "scheduled-20060102T150405Z.backup"
	unfinishedPrefix = ".unfinished-backup-"
	// abandonedAfter is how long after its last write an unfinished file is taken to be a killed process's.
	abandonedAfter = time.Hour
	defaultKeep    = 7
)

// Schedule says when a server backs itself up. The zero value is never.
type Schedule struct {
	// When is a cron expression.
	When string `json:"schedule"`
	Keep int    `json:"keep"`
	Dir  string `json:"dir"`
}

// Check names the setting that is wrong.
func (s Schedule) Check() error {
	if s.Keep < 0 {
		return errors.New("setting backup.keep: must be at least 1")
	}
	if s == (Schedule{}) {
		return nil
	}
	if strings.Contains(s.When, "TZ=") && !strings.Contains(s.When, " ") { // on which the parser panics
		return errors.New("setting backup.schedule: a cron expression must follow the time zone")
	}
	times, err := cron.ParseStandard(s.When)
	if err == nil && times.Next(time.Now()).IsZero() {
		err = errors.New("that time never comes")
	}
	if err != nil {
		return fmt.Errorf("setting backup.schedule: %w", err)
	}
	return nil
}

// Run takes backups until ctx ends. One that fell due while the server was stopped is taken at once.
// One that fails is reported, deletes no other, and is tried again at the next time.
func (s Schedule) Run(ctx context.Context, write func(io.Writer) error, report Report) error {
	times, err := cron.ParseStandard(s.When)
	if err != nil {
		return err
	}
	last := time.Now().Round(0)
	if taken := s.taken(); len(taken) > 0 {
		last = taken[len(taken)-1].Local()
	}
	for {
		if now := time.Now().Round(0); last.After(now) { // the clock has gone back
			last = now
		} else if !times.Next(last).After(now) {
			last = now
			report(ctx, s.path(now), s.take(now, write))
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(min(time.Until(times.Next(last)), time.Minute)): // timers stop while the machine sleeps
		}
	}
}

func (s Schedule) path(at time.Time) string { return filepath.Join(s.Dir, at.UTC().Format(nameLayout)) }

// taken returns the times of the scheduled backups that exist, oldest first.
func (s Schedule) taken() (times []time.Time) {
	entries, _ := os.ReadDir(s.Dir) // taking one reports what is wrong with the folder
	for _, entry := range entries {
		if at, err := time.Parse(nameLayout, entry.Name()); err == nil {
			times = append(times, at)
		}
	}
	return times
}

func (s Schedule) take(now time.Time, write func(io.Writer) error) error {
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return err
	}
	s.removeAbandoned(now)
	if err := Save(s.path(now), write); err != nil {
		return err
	}
	earlier := slices.DeleteFunc(s.taken(), func(at time.Time) bool { return s.path(at) == s.path(now) })
	var errs []error
	for _, at := range earlier[:max(len(earlier)+1-cmp.Or(s.Keep, defaultKeep), 0)] {
		errs = append(errs, os.Remove(s.path(at)))
	}
	return errors.Join(errs...)
}

func (s Schedule) removeAbandoned(now time.Time) {
	entries, _ := os.ReadDir(s.Dir)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), unfinishedPrefix) {
			continue
		}
		if info, err := entry.Info(); err == nil && now.Sub(info.ModTime()) > abandonedAfter {
			_ = os.Remove(filepath.Join(s.Dir, entry.Name())) // the next backup tries again
		}
	}
}
