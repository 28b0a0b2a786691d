package etcd

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/proa-project/proa/internal/store"
)

const (
	format = 1
	// A transaction stays within etcd's default limits, unless one object does not.
	fillOperations, fillBytes = 100, 1 << 20
)

// header says whose data lies under a prefix.
type header struct {
	Format  int    `json:"format"`
	Cluster string `json:"cluster"`
	Offset  int64  `json:"offset"`
	// Filling means that not all objects are there yet.
	Filling bool `json:"filling,omitempty"`
}

// header returns nil if there is nothing under the prefix.
func (l *Log) header(ctx context.Context) (h *header, revision int64, err error) {
	found, err := l.get(ctx, l.Prefix+formatKey)
	if err != nil {
		return nil, 0, err
	}
	if len(found.Kvs) == 0 {
		if found, err = l.get(ctx, l.Prefix, clientv3.WithPrefix(), clientv3.WithCountOnly()); err == nil && found.Count > 0 {
			err = fmt.Errorf("etcd has keys under %s that are not Proa's; choose another etcd.prefix", l.Prefix)
		}
		return nil, 0, err
	}
	h = &header{}
	if err := json.Unmarshal(found.Kvs[0].Value, h); err != nil {
		return nil, 0, fmt.Errorf("etcd's key %s%s is damaged: %w", l.Prefix, formatKey, err)
	}
	if h.Format != format {
		return nil, 0, fmt.Errorf("etcd holds data of format %d, and this program reads format %d; run the release that wrote it, or a later one", h.Format, format)
	}
	return h, found.Kvs[0].ModRevision, nil
}

// Owner returns the cluster that [Log.Fill] was called for, or "", and whether that call finished.
func (l *Log) Owner(ctx context.Context) (cluster string, filled bool, err error) {
	h, _, err := l.header(ctx)
	if h == nil {
		return "", false, err
	}
	return h.Cluster, !h.Filling, nil
}

// Fill gives an empty etcd its first server and its objects, whose revisions are no newer than the
// one given. If it is cut short, it may be called again.
func (l *Log) Fill(ctx context.Context, cluster string, first Server, objects []*store.Write, revision int64) error {
	h, at, err := l.header(ctx)
	if err != nil {
		return err
	}
	if h != nil && (h.Cluster != cluster || !h.Filling) {
		return fmt.Errorf("etcd already holds a cluster under %s", l.Prefix)
	}
	commit := func(operations ...clientv3.Op) (int64, error) {
		ctx, cancel := context.WithTimeout(ctx, requestLimit)
		defer cancel()
		result, err := l.Client.Txn(ctx).If(l.unchanged(formatKey, at)).Then(operations...).Commit()
		if err != nil {
			return 0, unavailable(err)
		}
		if !result.Succeeded {
			return 0, fmt.Errorf("another server is filling etcd under %s", l.Prefix)
		}
		return result.Header.Revision, nil
	}
	h = &header{Format: format, Cluster: cluster, Offset: revision, Filling: true}
	if at, err = commit(l.putJSON(formatKey, h), clientv3.OpDelete(l.Prefix+objectsPrefix, clientv3.WithPrefix())); err != nil {
		return err
	}
	var batch []clientv3.Op
	size := 0
	for _, w := range objects {
		if size += len(w.Data); len(batch) == fillOperations || len(batch) > 0 && size > fillBytes {
			if _, err := commit(batch...); err != nil {
				return err
			}
			batch, size = nil, len(w.Data)
		}
		batch = append(batch, clientv3.OpPut(l.keyOf(w.Resource, w.Key), valueOf(w.Revision, w.Data)))
	}
	h.Filling = false
	_, err = commit(slices.Concat(batch, []clientv3.Op{l.putJSON(serversPrefix+first.Name, first), l.putJSON(formatKey, h)})...)
	return err
}

func (l *Log) putJSON(name string, value any) clientv3.Op {
	data, _ := json.Marshal(value) // headers and servers cannot fail
	return clientv3.OpPut(l.Prefix+name, string(data))
}

func (l *Log) unchanged(name string, revision int64) clientv3.Cmp {
	return clientv3.Compare(clientv3.ModRevision(l.Prefix+name), "=", revision)
}
