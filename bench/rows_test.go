//go:build linux

package main

import (
	"math"
	"testing"
)

func TestChooseByRowOrArea(t *testing.T) {
	chosen, err := choose(scenarios(), []string{"boot", "scheduling"})
	if err != nil || len(chosen) != 5 || len(chosen[0].rows) != 1 || chosen[0].rows[0].name != "boot" {
		t.Errorf("chose %v, %v", chosen, err)
	}
	if _, err := choose(scenarios(), []string{"bot"}); err == nil {
		t.Error("a misspelt row was accepted")
	}
}

func TestJudge(t *testing.T) {
	for _, c := range []struct {
		row            row
		baseline, proa float64
		want           string
	}{
		{row{unit: "ms", target: 10}, 100, 10, "met"},
		{row{unit: "ms", target: 10}, 100, 11, "MISSED"},
		{row{unit: podsPerSecond, target: 10}, 100, 1000, "met"},
		{row{unit: podsPerSecond, target: 10}, 1000, 100, "MISSED"},
		{row{unit: "ms", target: 10}, math.NaN(), 1, ""},
		{row{unit: "KB/min"}, math.NaN(), 0, "met"},
		{row{unit: "ms", limit: 50}, 1000, 51, "MISSED"},
	} {
		if _, got := c.row.judge(c.baseline, c.proa); got != c.want {
			t.Errorf("%+v with %v and %v is %q, want %q", c.row, c.baseline, c.proa, got, c.want)
		}
	}
}

func TestQuantileInterpolates(t *testing.T) {
	if odd, even := quantile([]float64{9, 1, 2}, 0.5), quantile([]float64{4, 1, 2, 9}, 0.5); odd != 2 || even != 3 {
		t.Errorf("the medians are %v and %v, want 2 and 3", odd, even)
	}
}
