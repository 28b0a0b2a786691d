// Package backup is the file that holds a whole cluster: its objects at one revision, and its keys.
//
// In format 1 it is gzip of JSON values: a [line] with the format, one for each object as the store
// holds it, and one with the keys. gzip's checksum covers it all.
package backup

import (
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/proa-project/proa/internal/api"
	"github.com/proa-project/proa/internal/cluster/pki"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/store"
)

const format = 1

type line struct {
	Format   int       `json:"proaBackup,omitzero"`
	Created  time.Time `json:"created,omitzero"`
	Revision int64     `json:"revision,omitzero"`

	Group     string `json:"group,omitzero"`
	Resource  string `json:"resource,omitzero"`
	Namespace string `json:"namespace,omitzero"`
	Name      string `json:"name,omitzero"`
	Data      []byte `json:"data,omitzero"`

	Keys json.RawMessage `json:"keys,omitzero"`
}

// Write backs up a store as it is now. After an error, what it wrote does not pass [Read].
func Write(w io.Writer, s *store.Store, keys *pki.Keys) error {
	packed := gzip.NewWriter(w)
	lines := json.NewEncoder(packed)
	revision, objects := s.Export()
	if err := lines.Encode(line{Format: format, Created: time.Now().UTC().Truncate(time.Second), Revision: revision}); err != nil {
		return err
	}
	for o, err := range objects {
		if err == nil {
			err = lines.Encode(line{Revision: o.Revision, Group: o.Resource.Group, Resource: o.Resource.Resource, Namespace: o.Key.Namespace, Name: o.Key.Name, Data: o.Data})
		}
		if err != nil {
			return err
		}
	}
	// Last, so that they include a key that was added meanwhile.
	if err := lines.Encode(line{Keys: keys.Marshal()}); err != nil {
		return err
	}
	return packed.Close()
}

// Backup is what a file holds.
type Backup struct {
	Created  time.Time
	Revision int64
	Objects  []*store.Write
	Keys     *pki.Keys
}

// Read returns a backup that is whole, and whose every object this program can decrypt and decode.
func Read(r io.Reader) (*Backup, error) {
	var first line
	var lines *json.Decoder
	unpacked, err := gzip.NewReader(r)
	if err == nil {
		lines = json.NewDecoder(unpacked)
		err = lines.Decode(&first)
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("it is damaged, or not a backup of Proa's: %w", err)
	case first.Format == 0:
		return nil, errors.New("it is not a backup of Proa's")
	case first.Format != format:
		return nil, fmt.Errorf("it has format %d, and this program reads format %d; run the release that wrote it, or a later one", first.Format, format)
	}
	b := &Backup{Created: first.Created, Revision: first.Revision}
	if err := b.readRest(lines); err != nil {
		return nil, fmt.Errorf("it is damaged: %w", err)
	}
	return b, nil
}

func (b *Backup) readRest(lines *json.Decoder) error {
	for {
		var l line
		err := lines.Decode(&l)
		if errors.Is(err, io.EOF) {
			break
		}
		switch {
		case err != nil:
		case l.Keys != nil:
			b.Keys, err = pki.ParseKeys(l.Keys)
		case l.Revision <= 0 || l.Revision > b.Revision || l.Resource == "":
			err = fmt.Errorf("the entry for %q makes no sense", l.Name)
		default:
			b.Objects = append(b.Objects, &store.Write{
				Resource: store.Resource{Group: l.Group, Resource: l.Resource}, Key: object.Key{Namespace: l.Namespace, Name: l.Name},
				Revision: l.Revision, Data: l.Data,
			})
		}
		if err != nil {
			return err
		}
	}
	if b.Keys == nil {
		return errors.New("it has no keys")
	}
	return Check(b.Objects, b.Keys)
}

// Check reports the first object that a store with these keys could not load.
func Check(objects []*store.Write, keys *pki.Keys) error {
	config := store.Config{Codec: api.Codec{}, Sealer: keys.Secrets}
	for _, w := range objects {
		if _, _, err := config.Read(w); err != nil {
			return err
		}
	}
	return nil
}

// Save puts what write gives at a path, for its owner alone to read, unless write fails.
func Save(path string, write func(io.Writer) error) error {
	file, err := os.CreateTemp(filepath.Dir(path), unfinishedPrefix)
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(file.Name()) }()
	if err := errors.Join(write(file), file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	return pki.SyncDir(filepath.Dir(path))
}
