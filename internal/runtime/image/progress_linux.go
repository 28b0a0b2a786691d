package image

import (
	"io"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
)

// download counts the bytes of the layers that a pull fetches.
type download struct{ received, expected atomic.Int64 }

type countedBlob struct {
	io.ReadCloser
	*download
}

func (b countedBlob) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.received.Add(int64(n))
	return n, err
}

// report logs how far a slow pull has come, until done is closed.
func (s *Store) report(name string, d *download, done <-chan struct{}) {
	for ticks := time.Tick(5 * time.Second); ; {
		select {
		case <-done:
			return
		case <-ticks:
			s.Log.Info("pulling an image", "image", name, "received", humanize.IBytes(uint64(d.received.Load())), "of", humanize.IBytes(uint64(d.expected.Load())))
		}
	}
}
