package local

import (
	"runtime"
	"time"
)

// A burst pauses for the last gap of every period. Go polls the network, and takes over what waits
// behind its collector, only when a CPU has nothing else to run. All clients go by the clock, so
// that they pause together.
const period, gap = 4 * time.Millisecond, 700 * time.Microsecond

// turn starts one client's requests one at a time, each behind all that is ready to run. Go has no
// priorities, so thousands started together would all run before the next request from the network.
// It is not held during a request, which may wait for the disk or a webhook.
type turn chan struct{}

func newTurn() turn { return make(turn, 1) }

func (t turn) await() {
	select {
	case t <- struct{}{}:
	default:
		t <- struct{}{}
		if left := period - time.Duration(time.Now().UnixNano())%period; left < gap {
			time.Sleep(left)
		}
	}
	runtime.Gosched()
	<-t
}
