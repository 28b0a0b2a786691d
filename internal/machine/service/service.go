// Package service has systemd run proa, at boot and after a failure.
//
// Stopping, restarting or replacing the service leaves the containers running.
package service

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/moby/sys/atomicwriter"
)

const (
	// Slice holds the service and, beside it, the pods' cgroups. systemd before 254 cannot start a
	// service again whose own cgroup has children with limits.
	Slice = "proa.slice"

	name            = "proa.service"
	unitPath        = "/etc/systemd/system/" + name
	environmentPath = "/etc/proa/environment"
	installedPath   = "/usr/local/bin/proa"
)

// Service is one command of proa's, with the folder that its relative paths start from.
type Service struct {
	Args []string
	Dir  string
	// Environment has lines of NAME=value, which only root can read afterwards.
	Environment []string
}

// Install starts the service in place of any earlier one, and returns once it is ready.
func (s Service) Install(ctx context.Context) error {
	if err := check(); err != nil {
		return err
	}
	program, err := placeProgram()
	if err != nil {
		return err
	}
	var environment strings.Builder
	for _, line := range s.Environment {
		key, value, _ := strings.Cut(line, "=")
		fmt.Fprintf(&environment, "%s=\"%s\"\n", key, strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(value))
	}
	err = errors.Join(os.MkdirAll(filepath.Dir(environmentPath), 0o755), atomicwriter.WriteFile(environmentPath, []byte(environment.String()), 0o600))
	if err != nil {
		return err
	}
	return start(ctx, s.unit(program))
}

// Installed says whether there is a service.
func Installed() bool {
	_, err := os.Stat(unitPath)
	return !errors.Is(err, fs.ErrNotExist)
}

// Upgrade restarts the installed service from this program, with the arguments and environment that it has.
func Upgrade(ctx context.Context) error {
	if err := check(); err != nil {
		return err
	}
	unit, err := os.ReadFile(unitPath)
	if err != nil {
		return err
	}
	program, err := placeProgram()
	if err != nil {
		return err
	}
	return start(ctx, withProgram(string(unit), program))
}

func withProgram(unit, program string) string {
	return regexp.MustCompile(`(?m)^ExecStart="(\\.|[^"\\])*"`).ReplaceAllLiteralString(unit, "ExecStart="+quote(program))
}

func start(ctx context.Context, unit string) error {
	if err := atomicwriter.WriteFile(unitPath, []byte(unit), 0o644); err != nil {
		return err
	}
	if err := systemctl(ctx, []string{"daemon-reload"}, []string{"enable", name}, []string{"restart", name}); err != nil {
		log, _ := exec.CommandContext(ctx, "journalctl", "--unit", name, "--lines", "15", "--output", "cat", "--no-pager").Output() // only a help
		return fmt.Errorf("%w\n%s", err, log)
	}
	return nil
}

// Uninstall stops the service and removes it. The cluster's data and containers stay.
func Uninstall(ctx context.Context) error {
	if err := check(); err != nil {
		return err
	}
	if !Installed() {
		return errors.New("proa is not installed as a service")
	}
	if err := systemctl(ctx, []string{"disable", "--now", name}); err != nil {
		return err
	}
	err := errors.Join(os.Remove(unitPath), os.RemoveAll(environmentPath))
	_ = os.Remove(filepath.Dir(environmentPath)) // it stays if it holds settings
	return errors.Join(err, systemctl(ctx, []string{"daemon-reload"}))
}

func check() error {
	if _, err := os.Stat("/run/systemd/system"); err != nil {
		return errors.New("this machine does not run systemd; have its service manager run `proa up`, and signal only that process to stop it")
	}
	if os.Geteuid() != 0 {
		return errors.New("a service needs root; run this with sudo")
	}
	return nil
}

// placeProgram returns where the service finds proa: in a folder of the system's, which only root writes to.
func placeProgram() (string, error) {
	self, err := os.Executable()
	if err != nil || strings.HasPrefix(self, "/usr/") {
		return self, err
	}
	program, err := os.ReadFile(self)
	if err == nil {
		err = atomicwriter.WriteFile(installedPath, program, 0o755)
	}
	if err != nil {
		return "", fmt.Errorf("copy proa to %s: %w", installedPath, err)
	}
	return installedPath, nil
}

func quote(word string) string {
	return strconv.Quote(strings.NewReplacer("%", "%%", "$", "$$").Replace(word))
}

func (s Service) unit(program string) string {
	var command []string
	for _, word := range append([]string{program}, s.Args...) {
		command = append(command, quote(word))
	}
	return fmt.Sprintf(`[Unit]
Description=Proa
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart=%s
WorkingDirectory=-%s
EnvironmentFile=-%s
Restart=always
RestartSec=2
TimeoutStartSec=infinity
Slice=%s
Delegate=yes
KillMode=process
OOMPolicy=continue
OOMScoreAdjust=-999
TasksMax=infinity

[Install]
WantedBy=multi-user.target
`, strings.Join(command, " "), strings.NewReplacer("%", "%%", "\n", " ").Replace(s.Dir), environmentPath, Slice)
}

func systemctl(ctx context.Context, commands ...[]string) error {
	for _, args := range commands {
		if output, err := exec.CommandContext(ctx, "systemctl", args...).CombinedOutput(); err != nil {
			return fmt.Errorf("systemctl %s: %w: %s", args[0], err, strings.TrimSpace(string(output)))
		}
	}
	return nil
}

// Announcer returns what tells systemd that proa is ready. It takes the socket out of the
// environment at once, or an OCI runtime would wait for each container to say the same.
func Announcer() func() {
	const variable = "NOTIFY_SOCKET"
	socket := os.Getenv(variable)
	_ = os.Unsetenv(variable)
	return func() {
		if conn, err := net.Dial("unixgram", socket); err == nil {
			_, _ = conn.Write([]byte("READY=1"))
			_ = conn.Close()
		}
	}
}
