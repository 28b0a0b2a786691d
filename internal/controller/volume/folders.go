package volume

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"
)

// folders asks nodes to make and delete the folders of the built-in class. A node cannot learn of
// these by watching, as it may read only the volumes that its pods use.
type folders struct{ nodes *http.Client }

func newFolders(dial func(ctx context.Context, node string) (net.Conn, error)) folders {
	return folders{&http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
		if dial == nil {
			return nil, errors.New("this cluster has no real nodes")
		}
		node, _, _ := strings.Cut(address, ":")
		return dial(ctx, node)
	}}}}
}

// create returns the folder's path on its node.
func (f folders) create(ctx context.Context, node, volume string) (string, error) {
	return f.ask(ctx, http.MethodPut, node, volume, time.Minute)
}

func (f folders) delete(ctx context.Context, node, volume string) error {
	_, err := f.ask(ctx, http.MethodDelete, node, volume, time.Hour)
	return err
}

func (f folders) ask(ctx context.Context, method, node, volume string, patience time.Duration) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, "http://"+node+"/volumes/"+volume, nil)
	if err != nil {
		return "", err
	}
	response, err := f.nodes.Do(request)
	if err != nil {
		return "", fmt.Errorf("reach node %s: %w", node, errors.Unwrap(err))
	}
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(io.LimitReader(response.Body, 4096))
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("node %s: %s", node, strings.TrimSpace(string(text)))
	}
	return string(text), err
}
