// Differential sends the same requests to upstream and to Proa, and reports where the answers differ:
// in their code, the fields and reasons of a refusal, the warnings, or the stored object.
//
// Upstream is the judge of what is valid. Objects grow at random from seeds and manifests, are mended
// where upstream refuses them, and are then spoiled one field at a time. Start it with ./run.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
)

type options struct {
	seed     uint64
	requests int
	kinds    string
	custom   bool
	words    bool
	show     int
	out      string
	folders  []string
}

func main() {
	var o options
	flag.Uint64Var(&o.seed, "seed", rand.Uint64N(1e6), "the seed of all random choices")
	flag.IntVar(&o.requests, "n", 500, "random requests for each resource")
	flag.StringVar(&o.kinds, "kinds", ".*", "a pattern for whole resource names, such as `pods|.*\\.apps`; core ones also match .*\\.core")
	flag.BoolVar(&o.custom, "custom", false, "install the manifests' CustomResourceDefinitions, and compare their resources too")
	flag.BoolVar(&o.words, "words", false, "also list refusals that differ only in wording, which count as agreeing")
	flag.IntVar(&o.show, "show", 40, "how many causes to print")
	flag.StringVar(&o.out, "out", "", "a folder for one example of each cause, with the request and both answers")
	flag.Parse()
	o.folders = flag.Args()
	if err := run(context.Background(), o); err != nil {
		fmt.Fprintln(os.Stderr, "differential:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options) error {
	if os.Getenv("LAB_HOST") == "" {
		return errors.New("random objects name hosts, so this runs only in the lab's sandbox; start it with lab/differential/run")
	}
	wanted, err := regexp.Compile("^(" + o.kinds + ")$")
	if err != nil {
		return err
	}
	known, err := loadSamples(o.folders)
	if err != nil {
		return err
	}
	both, stop, err := startPair(ctx)
	if err != nil {
		return err
	}
	defer stop()
	if err := both.install(known.fixtures(o.custom)); err != nil {
		return err
	}
	r := &report{words: o.words, causes: map[string]*cause{}}
	resources, err := both.discover(r)
	if err != nil {
		return err
	}
	if err := both.compareBuiltIn(r); err != nil {
		return err
	}
	// Stored webhooks and policies would act on the other resources, for a moment even once deleted.
	slices.SortStableFunc(resources, func(a, b *resource) int { return cmp.Compare(a.rank(), b.rank()) })
	types := &schemas{from: both.upstream}
	for _, res := range resources {
		if !slices.Contains(res.Verbs, "create") || !wanted.MatchString(res.id()) && !wanted.MatchString(res.Name+"."+cmp.Or(res.Group, "core")) {
			continue
		}
		g, err := newGame(both, r, types, known, res, o.seed)
		if err != nil {
			return err
		}
		g.play(o.requests)
	}
	return r.print(os.Stdout, o)
}
