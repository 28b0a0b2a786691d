// Package jsonfile keeps a value in a file. A reader sees all of a save or none of it. Nothing is
// synced, so a power cut may tear one.
package jsonfile

import (
	"encoding/json"
	"os"
)

// Save replaces the file, which only its owner can read.
func Save[T any](path string, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	if err := os.WriteFile(path+".new", data, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// Load reads what was saved.
func Load[T any](path string, into *T) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, into)
}
