// Package supervisor is the one small process on a node that starts containers, copies their output
// and records their exits, and the client that speaks to it.
//
// Containers outlive proa, which is not their parent, and the supervisor too: their output goes to
// FIFOs that they hold open themselves, and a successor takes them over. An exit is announced only
// after the output is in the log. An exit code that was lost is reported as lost, never as success.
//
// Keep the imports few: see init.
package supervisor

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/proa-project/proa/internal/runtime/jsonfile"
)

// version is that of the protocol. A connection opens with it as one byte, which carries any file
// descriptors. A request follows in JSON, and then replies and frames. A supervisor answers another
// version only with its own, and is then replaced.
const version = 1

type operation string

const (
	opWatch  operation = "watch"  // a reply at once, and one with an ID whenever a Progress changes
	opStart  operation = "start"  // a reply once the container runs, or has failed to
	opExec   operation = "exec"   // a reply once the process runs, and one with its Code; hanging up kills it
	opAttach operation = "attach" // a reply, and then frames both ways
	opReopen operation = "reopen" // a reply once the log is open anew
)

type request struct {
	Op     operation
	ID     string
	Task   *Task   `json:",omitempty"`
	Launch *Launch `json:",omitempty"`
}

type reply struct {
	Version int
	Pid     int32
	Error   string `json:",omitempty"`
	ID      string `json:",omitempty"`
	Code    int32  `json:",omitempty"`
}

func newReply() reply { return reply{Version: version, Pid: int32(os.Getpid())} }

type frame struct {
	Stream        string `json:",omitempty"`
	Data          []byte `json:",omitempty"`
	EOF           bool   `json:",omitempty"`
	Width, Height uint16 `json:",omitempty"`
}

// Launch says how to have an OCI runtime start a process and leave it to the supervisor.
type Launch struct {
	Command []string // the runtime and its global flags
	Verb    string   // run or exec
	Args    []string
	Scratch string   // the start of the names of the PID and log files
	Enter   []string // cgroup entrances, for a runtime that leaves cgroups to us
	Console string   // the socket that receives the terminal, if there is one
}

// Task is a container as the supervisor sees it.
type Task struct {
	Launch
	LogPath               string
	TTY, Stdin, StdinOnce bool
}

// Progress is what has become of a container. Times are Unix nanoseconds.
type Progress struct {
	Process    Process `json:",omitzero"`
	StartedAt  int64   `json:",omitempty"`
	FinishedAt int64   `json:",omitempty"`
	ExitCode   int32   `json:",omitempty"`
	Reason     string  `json:",omitempty"` // only when the container did not run to a known exit
	Message    string  `json:",omitempty"`
}

// Lose marks an end whose exit code nobody saw.
func (p *Progress) Lose(now int64, message string) {
	p.FinishedAt, p.ExitCode, p.Reason, p.Message = now, 137, "ContainerStatusUnknown", message
}

// Fail marks a container that could not be started.
func (p *Progress) Fail(now int64, err error) {
	p.FinishedAt, p.ExitCode, p.Reason, p.Message = now, 128, "StartError", err.Error()
}

const (
	taskFile     = "task.json"
	progressFile = "progress.json"
	socketFile   = "supervisor/socket" // the folder keeps all but root out
)

// Bundle returns the folder of a container beneath the supervisor's.
func Bundle(dir, id string) string { return filepath.Join(dir, "containers", id) }

// ReadProgress returns what is recorded in a bundle: nothing, before the container is started.
func ReadProgress(bundle string) (Progress, error) {
	var p Progress
	if err := jsonfile.Load(filepath.Join(bundle, progressFile), &p); !errors.Is(err, fs.ErrNotExist) {
		return p, err
	}
	return p, nil
}

// receive reads one byte, and the descriptors that came with it.
func receive(conn *net.UnixConn) (byte, []int, error) {
	data, control := make([]byte, 1), make([]byte, unix.CmsgSpace(3*4))
	_, n, _, _, err := conn.ReadMsgUnix(data, control)
	if err != nil || n == 0 {
		return data[0], nil, err
	}
	messages, err := unix.ParseSocketControlMessage(control[:n])
	if err != nil {
		return 0, nil, err
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	return data[0], fds, err
}

func closeAll(fds []int) {
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
}
