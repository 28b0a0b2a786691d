package main

import (
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
)

// progress shows, on a terminal, how many bytes have been written to it.
type progress struct {
	bytes   atomic.Uint64
	done    chan struct{}
	showing sync.WaitGroup
}

func startProgress(out io.Writer, doing string) *progress {
	p := &progress{done: make(chan struct{})}
	if !isTerminal(out) {
		return p
	}
	p.showing.Go(func() {
		const clearLine = "\r\x1b[K"
		for started, ticks := time.Now(), time.Tick(250*time.Millisecond); ; {
			select {
			case <-p.done:
				_, _ = io.WriteString(out, clearLine)
				return
			case <-ticks:
				_, _ = fmt.Fprintf(out, "%s%s: %s in %v", clearLine, doing, humanize.IBytes(p.bytes.Load()), time.Since(started).Truncate(time.Second))
			}
		}
	})
	return p
}

func (p *progress) Write(data []byte) (int, error) {
	p.bytes.Add(uint64(len(data)))
	return len(data), nil
}

// end takes the line away.
func (p *progress) end() {
	close(p.done)
	p.showing.Wait()
}
