package apiserver

import (
	"fmt"
	"net"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/user"
)

const (
	// MaxStreamsEach bounds the watches, logs, execs and the like of one user at one address.
	MaxStreamsEach = 10_000
	// MaxStreams bounds those of all users together. Nodes are let past it, and administrators past both.
	MaxStreams = 200_000
)

type streamer struct{ user, host string }

// streams counts the requests that last as long as their clients like, and so take no seat.
type streams struct {
	mu    sync.Mutex
	each  map[streamer]int
	total int
}

// open counts a stream in, until the result is given to close.
func (s *streams) open(who user.Info, address string) (*streamer, error) {
	if slices.Contains(who.GetGroups(), user.SystemPrivilegedGroup) {
		return nil, nil
	}
	host, _, _ := net.SplitHostPort(address)
	by := streamer{who.GetName(), host}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.each[by] >= MaxStreamsEach {
		return nil, apierrors.NewTooManyRequests(fmt.Sprintf("Too many requests: this client has %d watches and other streams open", MaxStreamsEach), 5)
	}
	if s.total >= MaxStreams && !slices.Contains(who.GetGroups(), user.NodesGroup) {
		return nil, apierrors.NewTooManyRequests(fmt.Sprintf("Too many requests: the server has %d watches and other streams open", MaxStreams), 5)
	}
	if s.each == nil {
		s.each = map[streamer]int{}
	}
	s.each[by]++
	s.total++
	return &by, nil
}

func (s *streams) close(by streamer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.total--
	if s.each[by]--; s.each[by] == 0 {
		delete(s.each, by)
	}
}
