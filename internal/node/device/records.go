// Package device gives pods their hardware, through device plugins and through the drivers of
// Dynamic Resource Allocation, and tells monitors who has what.
//
// What a pod holds is recorded in its folder before its containers use it, so either side may
// restart. A pod whose driver is not there yet waits for it, and does not fail.
package device

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2/maybe"
	"k8s.io/apimachinery/pkg/types"

	"github.com/proa-project/proa/internal/node/volume"
)

// records is what each pod holds, in memory and on disk. Its owner locks it.
type records[T any] struct {
	volumes *volume.Manager
	file    string
	held    map[types.UID][]T
}

func loadRecords[T any](volumes *volume.Manager, file string) (*records[T], error) {
	r := &records[T]{volumes, file, map[types.UID][]T{}}
	uids, err := volumes.Pods()
	for _, uid := range uids {
		text, readErr := os.ReadFile(r.path(uid))
		if errors.Is(readErr, fs.ErrNotExist) {
			continue
		}
		var held []T
		err = errors.Join(err, readErr, json.Unmarshal(text, &held))
		r.held[uid] = held
	}
	return r, err
}

func (r *records[T]) path(uid types.UID) string { return filepath.Join(r.volumes.PodDir(uid), r.file) }

func (r *records[T]) set(uid types.UID, held []T) error {
	text, err := json.Marshal(held)
	if err == nil {
		err = os.MkdirAll(r.volumes.PodDir(uid), 0o750)
	}
	if err == nil {
		err = maybe.WriteFile(r.path(uid), text, 0o600)
	}
	if err == nil {
		r.held[uid] = held
	}
	return err
}

func (r *records[T]) drop(uid types.UID) error {
	if _, recorded := r.held[uid]; !recorded {
		return nil
	}
	if err := os.Remove(r.path(uid)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	delete(r.held, uid)
	return nil
}
