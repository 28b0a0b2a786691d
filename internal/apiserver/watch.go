package apiserver

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"time"

	"golang.org/x/net/websocket"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/streaming/pkg/httpstream/wsstream"

	"github.com/proa-project/proa/internal/api"
	"github.com/proa-project/proa/internal/kinds"
)

// A watch that sets no timeout ends after between this and twice this, so that its client is
// authorized again, and not all clients at once.
const shortestWatch = 30 * time.Minute

// stream is a watch on its way to a client.
type stream struct {
	*exchange
	kind    *kinds.Kind
	source  *api.Watch
	socket  *websocket.Conn // nil over plain HTTP
	columns []metav1.TableColumnDefinition
}

func (x *exchange) watch(k *kinds.Kind) error {
	options, err := x.listOptions()
	if err != nil {
		return err
	}
	limit := shortestWatch + rand.N(shortestWatch)
	if seconds := options.TimeoutSeconds; seconds != nil && *seconds > 0 {
		limit = time.Duration(min(*seconds, math.MaxInt32)) * time.Second
	}
	ctx, cancel := context.WithTimeout(x.r.Context(), limit)
	defer cancel()
	source, err := x.api.Watch(ctx, &x.req, options)
	if err != nil {
		return err
	}
	defer source.Stop()
	s := &stream{exchange: x, kind: k, source: source, columns: k.Columns}

	if x.r.ProtoMajor == 1 && wsstream.IsWebSocketRequest(x.r) {
		websocket.Server{Handshake: chooseFirstProtocol, Handler: func(socket *websocket.Conn) {
			ctx, cancel := context.WithCancel(ctx)
			go func() {
				defer cancel()
				_, _ = io.Copy(io.Discard, socket) // until either side closes
			}()
			s.socket = socket
			_ = s.run(ctx) // the client has gone
			_ = socket.Close()
			<-ctx.Done()
		}}.ServeHTTP(x, x.r)
		return nil
	}
	contentType := x.format.contentType()
	if x.format.encoding == asProtobuf {
		contentType += ";stream=watch"
	}
	x.begin(http.StatusOK, contentType)
	if err := x.send(nil, true); err != nil {
		return err
	}
	return s.run(ctx)
}

func chooseFirstProtocol(config *websocket.Config, _ *http.Request) error {
	config.Protocol = config.Protocol[:min(len(config.Protocol), 1)]
	return nil
}

// run returns an error only if the client cannot be written to.
func (s *stream) run(ctx context.Context) error {
	for {
		events, err := s.source.Next(ctx)
		if ctx.Err() != nil || errors.Is(err, io.EOF) {
			return nil
		}
		if sendErr := s.sendBatch(events, err); sendErr != nil || err != nil {
			return sendErr
		}
	}
}

// sendBatch flushes once. It borrows its buffer, so that a quiet watch holds none.
func (s *stream) sendBatch(events []api.Event, failure error) error {
	b := s.newBody(0, "")
	defer b.release()
	for _, event := range events {
		e, err := s.encode(event)
		if err == nil {
			err = s.add(b, event.Type, e)
		}
		if err != nil {
			return err
		}
	}
	if failure != nil {
		e, err := s.format.encodeValue(statusOf(failure))
		if err == nil {
			err = s.add(b, watch.Error, e)
		}
		if err != nil {
			return err
		}
	}
	if s.socket != nil {
		return nil
	}
	return s.send(b.data, true)
}

func (s *stream) encode(event api.Event) (encoded, error) {
	if event.Type == watch.Bookmark && s.format.view == viewTable {
		return s.format.encodeTable(metav1.TableRow{Cells: make([]any, len(s.kind.Columns))}, event.Object, s.columns)
	}
	columns := s.columns
	s.columns = nil // a table names them once
	return s.format.encodeAlone(s.kind, event.Item, columns)
}

// add appends a metav1.WatchEvent, and sends what cannot wait for the end of the batch.
func (s *stream) add(b *body, kind watch.EventType, e encoded) (err error) {
	if s.format.encoding == asProtobuf {
		envelope := envelopeSize(e.TypeMeta, len(e.data))
		if s.socket == nil {
			b.data = binary.BigEndian.AppendUint32(b.data, uint32(fieldSize(len(kind))+fieldSize(fieldSize(envelope))))
		}
		b.addTextField(1, string(kind))
		b.addField(2, fieldSize(envelope))
		b.addField(1, envelope)
		b.addEnvelope(e.TypeMeta, len(e.data))
		b.data = append(b.data, e.data...)
	} else {
		b.add(`{"type":"`)
		b.add(string(kind))
		b.add(`","object":`)
		b.data = append(append(b.data, e.data...), "}\n"...)
	}

	switch {
	case s.socket != nil:
		if s.format.encoding == asProtobuf {
			s.socket.PayloadType = websocket.BinaryFrame
		}
		_ = s.socket.SetWriteDeadline(time.Now().Add(StallLimit))
		if _, err = s.socket.Write(b.data); err == nil {
			err = s.socket.SetWriteDeadline(time.Time{}) // the answers to pings are written too
		}
	case len(b.data) >= chunkSize:
		err = s.send(b.data, false)
	default:
		return nil
	}
	b.data = b.data[:0]
	return err
}
