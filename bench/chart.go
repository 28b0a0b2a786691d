//go:build linux

package main

import (
	"fmt"
	"math"
	"strings"
)

// bar is a row's ratio to upstream.
type bar struct {
	row
	ratio float64
}

// chart draws the ratios as SVG on a logarithmic scale, each with a mark at its target.
func chart(bars []bar) string {
	const left, decade, pitch, top = 130, 150, 20, 30
	x := func(ratio float64) float64 { return left + decade*min(max(math.Log10(ratio), 0), 4) }
	width, height := x(1e4)+60, top+pitch*len(bars)+10
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%.0f" height="%d" font-family="sans-serif" font-size="12">`+"\n", width, height)
	svg.WriteString(`<rect width="100%" height="100%" fill="white"/>` + "\n")
	for ratio := 1.0; ratio <= 1e4; ratio *= 10 {
		fmt.Fprintf(&svg, `<path d="M%.0f %dV%d" stroke="#ddd"/><text x="%.0f" y="16" text-anchor="middle">%.0f×</text>`+"\n", x(ratio), top-8, height-10, x(ratio), ratio)
	}
	for i, b := range bars {
		y, colour := top+pitch*i, "#2b7a9b"
		if b.ratio < b.target {
			colour = "#d9822b"
		}
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end">%s</text>`, left-8, y+11, b.name)
		fmt.Fprintf(&svg, `<rect x="%d" y="%d" width="%.1f" height="14" fill="%s"/>`, left, y, x(b.ratio)-left, colour)
		fmt.Fprintf(&svg, `<path d="M%.1f %dv18" stroke="black" stroke-width="2"/>`, x(b.target), y-2)
		fmt.Fprintf(&svg, `<text x="%.1f" y="%d">%s</text>`+"\n", x(max(b.ratio, b.target))+6, y+11, figure(b.ratio, "×"))
	}
	return svg.String() + "</svg>\n"
}
