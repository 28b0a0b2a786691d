package etcd

import (
	"context"
	"errors"
	"fmt"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/proa-project/proa/internal/store"
)

// ErrDeposed refuses a write that a server made as the leader, once another leads.
var ErrDeposed = errors.New("this server no longer leads")

// fenceKey finds, in a leader's context, the revision at which it took the lead.
type fenceKey struct{}

// advanceKey is written by those that only want a revision.
const advanceKey = "advance"

// Commit implements [store.Log].
func (l *Log) Commit(ctx context.Context, w *store.Write) error {
	if l.ctx.Err() != nil {
		return context.Cause(l.ctx)
	}
	key := l.keyOf(w.Resource, w.Key)
	var change clientv3.Op
	var conditions []clientv3.Cmp
	switch {
	case w.Resource.Empty():
		change = clientv3.OpPut(l.Prefix+advanceKey, "")
	case w.Data == nil:
		change, conditions = clientv3.OpDelete(key), l.isAt(key, w.Expect)
	default:
		change, conditions = clientv3.OpPut(key, valueOf(0, w.Data)), l.isAt(key, w.Expect)
	}
	own := conditions
	var fence []clientv3.Cmp
	if took, leading := ctx.Value(fenceKey{}).(int64); leading {
		fence = []clientv3.Cmp{l.unchanged(leaderKey, took)}
		conditions = append(conditions, fence...)
	}
	for _, g := range w.Guards {
		if g.Key.Name == "" {
			conditions = append(conditions, clientv3.Compare(clientv3.CreateRevision(l.keyOf(g.Resource, g.Key)), "<", g.Revision-l.offset+1).WithPrefix())
		} else {
			conditions = append(conditions, l.isAt(l.keyOf(g.Resource, g.Key), g.Revision)...)
		}
	}

	attempt, cancel := context.WithTimeout(ctx, requestLimit)
	defer cancel()
	defer context.AfterFunc(*l.era.Load(), cancel)()
	refused := false
	result, err := l.Client.Txn(attempt).If(conditions...).Then(change).Commit()
	if err == nil && !result.Succeeded { // asked apart, so that the writes that succeed do not pay for it
		result, err = l.Client.Txn(attempt).If(fence...).Then(clientv3.OpTxn(own, nil, nil)).Commit()
		refused = true
	}
	switch {
	case err == nil:
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, rpctypes.ErrRequestTooLarge):
		return fmt.Errorf("%w, or than etcd's --max-request-bytes allows", store.ErrTooLarge)
	case errors.Is(attempt.Err(), context.Canceled):
		return unavailable(errors.New("its leader changed"))
	default:
		return unavailable(err)
	}
	w.Revision = l.expect(result.Header.Revision)
	switch {
	case !refused:
		return nil
	case !result.Succeeded:
		return ErrDeposed
	case len(w.Guards) > 0 && result.Responses[0].GetResponseTxn().Succeeded:
		return store.ErrGuard
	}
	return store.ErrConflict
}

// isAt holds if an object is at a revision of the store's, or for 0 does not exist.
func (l *Log) isAt(key string, revision int64) []clientv3.Cmp {
	modified := func(op string, revision int64) clientv3.Cmp {
		return clientv3.Compare(clientv3.ModRevision(key), op, revision)
	}
	switch {
	case revision == 0:
		return []clientv3.Cmp{modified("=", 0)}
	case revision <= l.offset: // as it was filled
		return []clientv3.Cmp{modified(">", 0), modified("<", l.filledAt+1)}
	}
	return []clientv3.Cmp{modified("=", revision-l.offset)}
}
