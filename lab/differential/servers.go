package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/proa-project/proa/internal/cluster"
	"github.com/proa-project/proa/internal/network"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/store"
)

type request struct {
	Method, Path, ContentType, Accept string
	Body                              string
}

type answer struct {
	Code     int
	Warnings []string
	// Body is JSON in a canonical form, or whatever came instead.
	Body string
}

func (a answer) ok() bool { return a.Code/100 == 2 }

type server struct {
	url    string
	client *http.Client
}

func newServer(config *rest.Config) (server, error) {
	config.UserAgent, config.Timeout, config.DisableCompression = "differential", time.Minute, true
	client, err := rest.HTTPClientFor(config)
	return server{config.Host, client}, err
}

// do answers with code 0 if the server does not.
func (s server) do(r request) answer {
	req, err := http.NewRequestWithContext(context.Background(), r.Method, s.url+r.Path, bytes.NewBufferString(r.Body))
	if err != nil {
		return answer{Body: err.Error()}
	}
	req.Header.Set("Content-Type", cmp.Or(r.ContentType, "application/json"))
	req.Header.Set("Accept", cmp.Or(r.Accept, "application/json"))
	response, err := s.client.Do(req)
	if err != nil {
		return answer{Body: err.Error()}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return answer{Body: err.Error()}
	}
	a := answer{Code: response.StatusCode, Body: canonical(body)}
	warnings, _ := utilnet.ParseWarningHeaders(response.Header.Values("Warning"))
	for _, w := range warnings {
		a.Warnings = append(a.Warnings, w.Text)
	}
	return a
}

// pair is the two API servers, neither of which has controllers that would edit what is compared.
type pair struct{ upstream, proa server }

func startPair(ctx context.Context) (both pair, stop func(), err error) {
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	if err == nil {
		both.upstream, err = newServer(config)
	}
	if err != nil {
		return both, nil, err
	}
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))
	log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	proa, err := cluster.Start(ctx, cluster.Options{
		Listen: "127.0.0.1:0", Network: network.Settings{Ranges: network.DefaultRanges()}, NoControllers: true, Log: log,
		Mutated: func(r store.Resource, key object.Key) {
			log.Error("a shared object was edited", "resource", r, "key", key)
		},
	})
	if err != nil {
		return both, nil, err
	}
	stop = func() { _ = proa.Close() }
	if config, err = proa.Config(cluster.Administrator.GetName(), user.SystemPrivilegedGroup); err == nil {
		both.proa, err = newServer(config)
	}
	return both, stop, err
}

func (p pair) do(toUpstream, toProa request) (upstream, proa answer) {
	var wg sync.WaitGroup
	wg.Go(func() { upstream = p.upstream.do(toUpstream) })
	proa = p.proa.do(toProa)
	wg.Wait()
	return upstream, proa
}

// install creates objects on both sides, with their status. One that Proa refuses shows in later answers.
func (p pair) install(objects []*unstructured.Unstructured) error {
	for _, o := range objects {
		path := collectionOf(o)
		create := request{Method: http.MethodPost, Path: path, Body: encode(o.Object)}
		if upstream, proa := p.do(create, create); !upstream.ok() && upstream.Code != http.StatusConflict {
			return fmt.Errorf("create %s %s: %s", o.GetKind(), o.GetName(), upstream.Body)
		} else if proa.Code != upstream.Code {
			fmt.Fprintf(os.Stderr, "Proa lacks %s %s: %.200s\n", o.GetKind(), o.GetName(), proa.Body)
		}
	}
	// Upstream's admission and discovery learn of them through caches, which cannot be asked.
	time.Sleep(time.Second)
	return nil
}

// settle waits until the servers' own controllers have left an object alone for a while, and longer if they disagree.
func (p pair) settle(path string) (upstream, proa answer) {
	get := request{Method: http.MethodGet, Path: path}
	_ = wait.PollUntilContextTimeout(context.Background(), 100*time.Millisecond, 2*time.Second, true, func(context.Context) (bool, error) {
		lastUpstream, lastProa := upstream.Body, proa.Body
		upstream, proa = p.do(get, get)
		return upstream.Body == lastUpstream && proa.Body == lastProa && mask(upstream.Body) == mask(proa.Body), nil
	})
	return upstream, proa
}
