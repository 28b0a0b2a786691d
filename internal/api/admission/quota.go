package admission

import (
	"errors"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/resourcequota"
	quotav1 "k8s.io/apiserver/pkg/quota/v1"

	"github.com/proa-project/proa/internal/api"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/quota"
	"github.com/proa-project/proa/internal/store"
)

var quotasResource = corev1.Resource("resourcequotas")

// Quota enforces ResourceQuotas exactly, however many write at once: a write is refused if, and only
// if, the stored objects leave no room for it. It adds no write, and leaves status to the controller.
func Quota(s *store.Store) api.Meter {
	m := &meter{store: s, ledgers: map[ledgerKey]*ledger{}}
	return m.charge
}

type meter struct {
	store *store.Store

	mu      sync.Mutex
	ledgers map[ledgerKey]*ledger
	sweepAt int
}

type ledgerKey struct {
	namespace string
	resource  store.Resource
}

// ledger is never below what is in use: it is charged for every write, and told of no deletion. So
// writes that fit in it go ahead side by side, and only one that does not has to count the store.
type ledger struct {
	committing sync.RWMutex // held to write while counting, so that nothing is on its way

	mu      sync.Mutex
	charged []corev1.ResourceQuota // private copies
}

func (m *meter) charge(a admission.Attributes, commit func() error) error {
	key := ledgerKey{a.GetNamespace(), a.GetResource().GroupResource()}
	quotas := list[*corev1.ResourceQuota](m.store, quotasResource, key.namespace)
	if len(quotas) == 0 || quota.Ignored(key.resource) {
		return commit()
	}
	evaluator := quota.For(key.resource, func(namespace string) ([]object.Object, error) {
		return m.store.List(key.resource, object.Query{Namespace: namespace}), nil
	})
	quotas = slices.DeleteFunc(quotas, func(q *corev1.ResourceQuota) bool {
		return len(evaluator.MatchingResources(quotav1.ResourceNames(q.Status.Hard))) == 0
	})
	if len(quotas) == 0 || !evaluator.Handles(a) {
		return commit()
	}

	l := m.ledger(key)
	if !m.store.Shared() { // or else the ledger has missed what other servers wrote
		if fits, err := l.commitIfFits(a, evaluator, quotas, commit); fits {
			return err
		}
	}
	l.committing.Lock()
	defer l.committing.Unlock()
	for {
		done := m.store.Counted(key.resource, key.namespace)
		err := l.countAndCommit(a, evaluator, quotas, commit)
		if done(); !errors.Is(err, store.ErrRecount) {
			return err
		}
	}
}

func (l *ledger) countAndCommit(a admission.Attributes, evaluator quotav1.Evaluator, quotas []*corev1.ResourceQuota, commit func() error) error {
	l.charged = make([]corev1.ResourceQuota, len(quotas))
	for i, q := range quotas {
		q.DeepCopyInto(&l.charged[i])
		l.charged[i].Status.Used, _ = quota.Used(evaluator, q, q.Status.Hard) // the store's lists cannot fail
	}
	if err := l.add(a, evaluator); err != nil {
		return err
	}
	return commit()
}

func (l *ledger) commitIfFits(a admission.Attributes, evaluator quotav1.Evaluator, quotas []*corev1.ResourceQuota, commit func() error) (bool, error) {
	l.committing.RLock()
	defer l.committing.RUnlock()
	if !l.fits(a, evaluator, quotas) {
		return false, nil
	}
	return true, commit()
}

func (l *ledger) fits(a admission.Attributes, evaluator quotav1.Evaluator, quotas []*corev1.ResourceQuota) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(quotas) != len(l.charged) {
		return false
	}
	for i, q := range quotas {
		known, status := &l.charged[i], q.Status.DeepCopy()
		if known.UID != q.UID || !quotav1.Equals(known.Status.Hard, status.Hard) || !equality.Semantic.DeepEqual(known.Spec.ScopeSelector, q.Spec.ScopeSelector) {
			return false
		}
		// The controller also sees what grows without asking, such as a claim's allocated size.
		known.Status.Used = quotav1.Max(known.Status.Used, status.Used)
	}
	return l.add(a, evaluator) == nil
}

func (l *ledger) add(a admission.Attributes, evaluator quotav1.Evaluator) error {
	charged, err := resourcequota.CheckRequest(l.charged, a, evaluator, nil)
	if err == nil {
		l.charged = charged
	}
	return err
}

func (m *meter) ledger(key ledgerKey) *ledger {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ledgers[key] == nil {
		if len(m.ledgers) >= m.sweepAt {
			maps.DeleteFunc(m.ledgers, func(key ledgerKey, _ *ledger) bool {
				return len(m.store.List(quotasResource, object.Query{Namespace: key.namespace})) == 0
			})
			m.sweepAt = 2 * len(m.ledgers)
		}
		m.ledgers[key] = &ledger{}
	}
	return m.ledgers[key]
}
