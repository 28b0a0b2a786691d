package supervisor

import (
	"bytes"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/proa-project/proa/internal/runtime/rotation"
)

// lineLimit is the length at which a line is split into partial entries.
const lineLimit = 16 << 10

// lineWriter turns one stream into the CRI's log format: "TIME STREAM F|P TEXT".
type lineWriter struct {
	stream   string
	terminal bool // ends its lines with CRLF
	pending  []byte
}

// format appends the entries that data completes, and keeps the rest for the next call.
func (w *lineWriter) format(out, data []byte, now time.Time) []byte {
	prefix := w.prefix(now)
	if len(w.pending) > 0 {
		data = append(w.pending, data...)
	}
	for {
		end := bytes.IndexByte(data[:min(len(data), lineLimit+1)], '\n')
		switch {
		case end >= 0 && w.terminal:
			out, data = entry(out, prefix, 'F', bytes.TrimSuffix(data[:end], []byte("\r"))), data[end+1:]
		case end >= 0:
			out, data = entry(out, prefix, 'F', data[:end]), data[end+1:]
		case len(data) > lineLimit:
			out, data = entry(out, prefix, 'P', data[:lineLimit]), data[lineLimit:]
		default:
			w.pending = append([]byte(nil), data...)
			return out
		}
	}
}

// flush appends the last line of a stream that did not end with a newline.
func (w *lineWriter) flush(out []byte, now time.Time) []byte {
	if len(w.pending) == 0 {
		return out
	}
	return entry(out, w.prefix(now), 'P', w.pending)
}

func (w *lineWriter) prefix(now time.Time) string {
	return now.UTC().Format("2006-01-02T15:04:05.000000000Z ") + w.stream + " "
}

func entry(out []byte, prefix string, tag byte, text []byte) []byte {
	out = append(append(out, prefix...), tag, ' ')
	return append(append(out, text...), '\n')
}

// logFile is a container's log. Without a path, or on a full disk, it drops what it is given: a
// container must not stall for its log.
type logFile struct {
	path string

	mu   sync.Mutex
	file *os.File
	size int64
}

func (l *logFile) reopen() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.open()
}

func (l *logFile) open() error {
	if l.path == "" {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(l.path), 0o755); err != nil {
		return err
	}
	file, err := os.OpenFile(l.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640)
	if err != nil {
		return err
	}
	_ = l.file.Close()
	l.file, l.size = file, 0
	if info, err := file.Stat(); err == nil {
		l.size = info.Size()
	}
	return nil
}

func (l *logFile) write(entries []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.file == nil || len(entries) == 0 {
		return
	}
	if l.size >= rotation.Size {
		if rotation.SetAside(l.path); l.open() != nil {
			return
		}
	}
	if _, err := l.file.Write(entries); err != nil {
		_ = l.file.Truncate(l.size) // half an entry would spoil the next
		return
	}
	l.size += int64(len(entries))
}

func (l *logFile) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	_ = l.file.Close()
	l.file, l.path = nil, ""
}
