package lifecycle

import (
	"runtime"
	"sync"
	"time"
)

// longestTurn keeps a call that hangs from holding up other pods.
const longestTurn = 250 * time.Millisecond

// turns lets a few pods at a time do work that keeps a processor busy. All at once, each would be
// as late as the last, and would need a thread.
type turns chan struct{}

func newTurns() turns { return make(turns, 2*runtime.NumCPU()) }

// take waits for a turn, and returns what ends it.
func (t turns) take() (end func()) {
	t <- struct{}{}
	free := sync.OnceFunc(func() { <-t })
	timer := time.AfterFunc(longestTurn, free)
	return func() { timer.Stop(); free() }
}
