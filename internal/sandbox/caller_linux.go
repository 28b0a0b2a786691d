package sandbox

import (
	"fmt"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// caller is the user who ran sudo.
type caller struct {
	syscall.Credential
	// Own is the part of their environment that sudo has dropped or replaced.
	Own []string `json:"-"`
}

// sudoCaller returns nil if there is none.
func sudoCaller() *caller {
	uid, _ := strconv.ParseUint(os.Getenv("SUDO_UID"), 10, 32)
	gid, err := strconv.ParseUint(os.Getenv("SUDO_GID"), 10, 32)
	if uid == 0 || err != nil {
		return nil
	}
	c := &caller{Uid: uint32(uid), Gid: uint32(gid)}
	if account, err := user.LookupId(fmt.Sprint(uid)); err == nil {
		c.Own = []string{"HOME=" + account.HomeDir, "USER=" + account.Username, "LOGNAME=" + account.Username}
		groups, _ := account.GroupIds()
		for _, group := range groups {
			if id, err := strconv.ParseUint(group, 10, 32); err == nil {
				c.Groups = append(c.Groups, uint32(id))
			}
		}
	}
	// sudo keeps the environment that it was given. Without its PATH, "go test" would find no go.
	parent := fmt.Sprint("/proc/", os.Getppid())
	if name, _ := os.ReadFile(parent + "/comm"); string(name) == "sudo\n" {
		given, _ := os.ReadFile(parent + "/environ")
		for entry := range strings.SplitSeq(string(given), "\x00") {
			name, _, valid := strings.Cut(entry, "=")
			if _, kept := os.LookupEnv(name); valid && (!kept || slices.Contains([]string{"PATH", "HOME", "SHELL", "MAIL"}, name)) {
				c.Own = append(c.Own, entry)
			}
		}
	}
	return c
}

// give makes a file the caller's, and nobody else's.
func (c *caller) give(path string) error {
	if err := os.Chmod(path, 0o600); err != nil || c == nil {
		return err
	}
	return os.Chown(path, int(c.Uid), int(c.Gid))
}
