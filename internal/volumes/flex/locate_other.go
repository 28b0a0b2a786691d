//go:build !windows

package flex

import "os"

func locate(path string) (string, os.FileInfo, error) {
	file, err := os.Stat(path)
	return path, file, err
}
