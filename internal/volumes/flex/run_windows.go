package flex

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// locate finds the program under any of the extensions in PATHEXT, such as .exe and .cmd.
func locate(path string) (string, os.FileInfo, error) {
	if filepath.VolumeName(path) == "" { // the default folder
		path = "c:" + path
	}
	path, err := exec.LookPath(path)
	if err != nil {
		return "", nil, err
	}
	file, err := os.Stat(path)
	return path, file, err
}

func run(cmd *exec.Cmd) error {
	if !strings.EqualFold(filepath.Ext(cmd.Path), ".exe") {
		for i, argument := range cmd.Args {
			if strings.HasPrefix(argument, "{") {
				cmd.Args[i] = inert(argument)
			}
		}
	}
	return cmd.Run()
}
