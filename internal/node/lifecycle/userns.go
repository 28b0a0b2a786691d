package lifecycle

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/proa-project/proa/internal/node/volume"
)

const (
	// firstUserID lies above the ranges that /etc/subuid gives to users.
	firstUserID = 1 << 30
	lastUserID  = 1<<31 - 1
	userIDCount = 1 << 16
)

// userIDs gives each pod that has a user namespace a range of its own. The record is a link in the
// pod's folder, so the range is free again exactly when the pod's files are gone.
type userIDs struct{ mu sync.Mutex }

func (u *userIDs) allocate(volumes *volume.Manager, uid types.UID) ([]*runtimeapi.IDMapping, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	record := func(uid types.UID) string { return filepath.Join(volumes.PodDir(uid), "first-user-id") }
	read := func(uid types.UID) uint32 {
		text, _ := os.Readlink(record(uid)) // most pods have none
		first, _ := strconv.ParseUint(text, 10, 32)
		return uint32(first)
	}
	first := read(uid)
	if first == 0 {
		others, err := volumes.Pods()
		if err != nil {
			return nil, err
		}
		taken := map[uint32]bool{}
		for _, other := range others {
			taken[read(other)] = true
		}
		for first = firstUserID; taken[first]; {
			first += userIDCount
		}
		if first > lastUserID {
			return nil, errors.New("all ranges are in use")
		}
		if err := errors.Join(os.MkdirAll(volumes.PodDir(uid), 0o750), os.Symlink(strconv.FormatUint(uint64(first), 10), record(uid))); err != nil {
			return nil, err
		}
	}
	return []*runtimeapi.IDMapping{{HostId: first, Length: userIDCount}}, nil
}
