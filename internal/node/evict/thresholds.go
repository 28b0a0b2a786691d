package evict

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
)

// Thresholds say how little may be left of each resource, as an amount such as 100Mi or a share
// such as 5%. An empty one has its default, and 0 switches it off.
type Thresholds struct {
	Memory Threshold `json:"memory,omitempty"`
	Disk   Threshold `json:"disk,omitempty"`
	Inodes Threshold `json:"inodes,omitempty"`
	PIDs   Threshold `json:"pids,omitempty"`
}

// Threshold is an amount or a percentage.
type Threshold string

// UnmarshalJSON takes a number too.
func (t *Threshold) UnmarshalJSON(text []byte) error {
	if string(text) != "null" {
		*t = Threshold(strings.Trim(string(text), `"`))
	}
	return nil
}

// OrDefaults fills in the thresholds that are not set.
func (t Thresholds) OrDefaults() Thresholds {
	return Thresholds{cmp.Or(t.Memory, "100Mi"), cmp.Or(t.Disk, "5%"), cmp.Or(t.Inodes, "5%"), cmp.Or(t.PIDs, "5%")}
}

// Check reports the thresholds that cannot be read.
func (t Thresholds) Check() error {
	t = t.OrDefaults()
	var errs []error
	for _, threshold := range [...]Threshold{t.Memory, t.Disk, t.Inodes, t.PIDs} {
		if threshold.Of(100) < 0 {
			errs = append(errs, fmt.Errorf("%q is neither an amount such as 100Mi nor a share such as 5%%", threshold))
		}
	}
	return errors.Join(errs...)
}

// Of returns the threshold for a resource of that size, or -1 if it cannot be read.
func (t Threshold) Of(total int64) int64 {
	if text, share := strings.CutSuffix(string(t), "%"); share {
		if percent, err := strconv.ParseFloat(text, 64); err == nil && percent >= 0 && percent < 100 {
			return int64(float64(total) * percent / 100)
		}
	} else if amount, err := resource.ParseQuantity(text); err == nil && amount.Sign() >= 0 {
		return amount.Value()
	}
	return -1
}
