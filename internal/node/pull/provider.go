package pull

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	providerapi "k8s.io/kubelet/pkg/apis/credentialprovider/v1"
)

const providerTimeout = time.Minute

// Provider is a program that speaks the kubelet's credential provider protocol, such as a cloud's.
type Provider struct {
	// Command is the program's absolute path, and its arguments.
	Command     []string          `json:"command"`
	Env         map[string]string `json:"env,omitempty"`
	MatchImages []string          `json:"matchImages"`
}

// providerCache holds each provider's answers for as long as it allows.
type providerCache struct {
	mu      sync.Mutex
	answers map[answerKey]answer
}

type answerKey struct {
	provider int
	// subject is a repository, a registry, or empty for all.
	subject string
}

type answer struct {
	auth    map[string]providerapi.AuthConfig
	expires time.Time
}

// provided returns the node's own credentials for a repository, which every pod may use.
func (p *Puller) provided(ctx context.Context, repository string) ([]login, error) {
	var found []login
	for i, provider := range p.Providers {
		if !slices.ContainsFunc(provider.MatchImages, func(scope string) bool { return covers(scope, repository) }) {
			continue
		}
		auth, err := p.cache.ask(ctx, i, provider, repository)
		if err != nil {
			return found, fmt.Errorf("credential provider %s: %w", provider.Command[0], err)
		}
		for scope, entry := range auth {
			if covers(scope, repository) {
				found = append(found, login{Username: entry.Username, Password: entry.Password, scope: scope, nodes: true})
			}
		}
	}
	slices.SortStableFunc(found, func(a, b login) int { return cmp.Compare(b.scope, a.scope) })
	return found, nil
}

func (c *providerCache) ask(ctx context.Context, index int, provider Provider, repository string) (map[string]providerapi.AuthConfig, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	registry, _, _ := strings.Cut(repository, "/")
	subjects := map[providerapi.PluginCacheKeyType]string{
		providerapi.ImagePluginCacheKeyType: repository, providerapi.RegistryPluginCacheKeyType: registry, providerapi.GlobalPluginCacheKeyType: "",
	}
	for _, subject := range []string{repository, registry, ""} {
		if known := c.answers[answerKey{index, subject}]; time.Now().Before(known.expires) {
			return known.auth, nil
		}
	}
	request, err := json.Marshal(providerapi.CredentialProviderRequest{
		APIVersion: providerapi.SchemeGroupVersion.String(), Kind: "CredentialProviderRequest", Image: repository,
	})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, providerTimeout)
	defer cancel()
	var complaint strings.Builder
	command := exec.CommandContext(ctx, provider.Command[0], provider.Command[1:]...)
	command.Stdin, command.Stderr, command.Env, command.WaitDelay = bytes.NewReader(request), &complaint, os.Environ(), time.Second
	for name, value := range provider.Env {
		command.Env = append(command.Env, name+"="+value)
	}
	output, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("%w: %s", err, strings.TrimSpace(complaint.String()))
	}
	var response providerapi.CredentialProviderResponse
	if json.Unmarshal(output, &response) != nil { // the error could quote a password
		return nil, errors.New("its answer is not a CredentialProviderResponse")
	}
	if subject, valid := subjects[response.CacheKeyType]; valid && response.CacheDuration != nil {
		if c.answers == nil {
			c.answers = map[answerKey]answer{}
		}
		c.answers[answerKey{index, subject}] = answer{response.Auth, time.Now().Add(response.CacheDuration.Duration)}
	}
	return response.Auth, nil
}
