package why

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"k8s.io/apimachinery/pkg/util/duration"
)

// Style says how text is to look.
type Style struct{ Colour bool }

const red, green, yellow, bold = "31", "32", "33", "1"

func (s Style) paint(code, text string) string {
	if !s.Colour {
		return text
	}
	return "\x1b[" + code + "m" + text + "\x1b[0m"
}

// inert puts text from the cluster on one line, with whatever would steer a terminal spelled out.
func inert(text string) string {
	const most = 600
	var out strings.Builder
	for i, r := range strings.Join(strings.Fields(text), " ") {
		switch {
		case i >= most:
			return out.String() + "…"
		case unicode.IsGraphic(r):
			out.WriteRune(r)
		default:
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return out.String()
}

func (f *Finding) subject() string {
	if f.Namespace == "" {
		return inert(strings.Join(f.Path, " → "))
	}
	return inert(f.Namespace + ": " + strings.Join(f.Path, " → "))
}

func (s Style) cause(f *Finding) string {
	if f.Reason == underWay {
		return s.paint(yellow, inert(f.Cause))
	}
	return s.paint(red, inert(f.Cause))
}

// Text is the report for people.
func (r *Report) Text(s Style) string {
	var blocks []string
	if r.Healthy && len(r.Unseen) > 0 {
		blocks = append(blocks, fmt.Sprintf("%s: nothing is wrong in what could be read\n", inert(r.Subject)))
	} else if r.Healthy {
		blocks = append(blocks, fmt.Sprintf("%s: %s\n", inert(r.Subject), s.paint(green, "nothing is wrong")))
	}
	for _, f := range r.Findings {
		label := "cause:"
		if f.Reason == underWay {
			label = "waiting:"
		}
		var block strings.Builder
		block.WriteString(s.paint(bold, f.subject()) + "\n" + labelled(label, s.cause(&f)))
		for i, line := range f.Evidence {
			if label = ""; i == 0 {
				label = "evidence:"
			}
			block.WriteString(labelled(label, inert(line)))
		}
		if f.Remedy != "" {
			block.WriteString(labelled("remedy:", inert(f.Remedy)))
		}
		blocks = append(blocks, block.String())
	}
	return strings.Join(blocks, "\n") + r.notes()
}

func labelled(label, text string) string { return fmt.Sprintf("  %-10s%s\n", label, text) }

func (r *Report) notes() (text string) {
	for _, line := range r.Unseen {
		text += "note: " + inert(line) + "\n"
	}
	return text
}

// Line is a finding in brief.
func (f *Finding) Line(s Style) string {
	brief := Finding{Namespace: f.Namespace, Path: f.Path[:min(len(f.Path), 1)]}
	return strings.TrimPrefix(brief.subject()+": ", ": ") + s.cause(f)
}

// Text is the status on one screen.
func (status *Status) Text(s Style) string {
	const mostNodes, mostFindings = 8, 8
	var out strings.Builder
	row := func(label string, lines ...string) {
		for _, line := range lines {
			fmt.Fprintf(&out, "%s%s\n", s.paint(bold, fmt.Sprintf("%-14s", label)), line)
			label = ""
		}
	}
	row("Cluster", inert(status.Server+", "+status.Version))

	// Those that need attention come first, as the rest may not fit.
	fine := func(n Node) bool { return n.Ready && !n.Cordoned }
	nodes := slices.Concat(where(status.Nodes, func(n Node) bool { return !fine(n) }), where(status.Nodes, fine))
	var table strings.Builder
	columns := tabwriter.NewWriter(&table, 0, 0, 2, ' ', 0)
	for _, n := range nodes[:min(len(nodes), mostNodes)] {
		state := s.paint(green, "Ready")
		if !n.Ready {
			state = s.paint(red, "NotReady")
		} else if n.Cordoned {
			state = s.paint(yellow, "Cordoned")
		}
		_, _ = fmt.Fprintf(columns, "%s\t%s\t%s\t%d pods\t%s\n", inert(n.Name), state, inert(n.Address), n.Pods, inert(n.Version))
	}
	_ = columns.Flush()
	row("Nodes", fmt.Sprintf("%d of %d ready", len(where(nodes, func(n Node) bool { return n.Ready })), len(nodes)))
	row("", strings.FieldsFunc(table.String(), func(r rune) bool { return r == '\n' })...)

	var counts, expiries []string
	for _, w := range status.Workloads {
		counts = append(counts, fmt.Sprintf("%d/%d %s", w.Ready, w.Total, w.Resource))
	}
	row("Workloads", cmp.Or(strings.Join(counts, ", "), "none"))
	for _, c := range status.Certificates {
		expiries = append(expiries, c.Name+" "+duration.HumanDuration(time.Until(c.Expires)))
	}
	if len(expiries) > 0 {
		row("Certificates", "expire in: "+strings.Join(expiries, ", "))
	}
	if b := status.Backup; b != nil && !b.Time.IsZero() {
		row("Last backup", age(b.Time)+" ago, "+inert(b.File))
	} else {
		row("Last backup", "none on record")
	}

	var problems []string
	for _, f := range status.Findings[:min(len(status.Findings), mostFindings)] {
		problems = append(problems, f.Line(s))
	}
	if more := len(status.Findings) - len(problems); more > 0 {
		problems = append(problems, fmt.Sprintf("and %d more", more))
	}
	if status.Healthy {
		row("Problems", s.paint(green, "none"))
	} else {
		row("Problems", append(problems, `"proa why -A" gives the evidence and remedies`)...)
	}
	return out.String() + status.notes()
}
