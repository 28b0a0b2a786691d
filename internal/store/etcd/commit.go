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
	// On a refusal, these transactions tell which condition failed.
	reasons := []error{store.ErrConflict}
	inquiries := []clientv3.Op{clientv3.OpTxn(conditions, nil, nil)}
	if took, leading := ctx.Value(fenceKey{}).(int64); leading {
		fence := l.unchanged(leaderKey, took)
		conditions, reasons = append(conditions, fence), append(reasons, ErrDeposed)
		inquiries = append(inquiries, clientv3.OpTxn([]clientv3.Cmp{fence}, nil, nil))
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
	result, err := l.Client.Txn(attempt).If(conditions...).Then(change).Else(inquiries...).Commit()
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
	if result.Succeeded {
		return nil
	}
	reason := store.ErrGuard
	for i, answer := range result.Responses {
		if !answer.GetResponseTxn().Succeeded {
			reason = reasons[i]
		}
	}
	return reason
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
