package runtime

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/user"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// resolveUser decides whom a container runs as, from its security context and its image.
func resolveUser(rootfs string, security *runtimeapi.LinuxContainerSecurityContext, imageUser string) (specs.User, error) {
	name, group, _ := strings.Cut(imageUser, ":")
	asked := security.GetRunAsUsername()
	if uid := security.GetRunAsUser(); uid != nil {
		asked = strconv.FormatInt(uid.Value, 10)
	}
	// A kubelet repeats the image's user, without its group.
	if asked != "" && asked != name {
		name, group = asked, ""
	}
	if gid := security.GetRunAsGroup(); gid != nil {
		if asked == "" {
			return specs.User{}, errors.New("a group to run as needs a user to run as")
		}
		group = strconv.FormatInt(gid.Value, 10)
	}
	passwd, passwdErr := readInRoot(rootfs, "etc/passwd")
	groups, groupsErr := readInRoot(rootfs, "etc/group")
	if err := errors.Join(passwdErr, groupsErr); err != nil {
		return specs.User{}, err
	}
	name = cmp.Or(name, "0")
	found, err := user.GetExecUser(strings.TrimSuffix(name+":"+group, ":"), nil, bytes.NewReader(passwd), bytes.NewReader(groups))
	if err != nil {
		return specs.User{}, err
	}
	gids := []uint32{uint32(found.Gid)}
	add := func(gid int64) {
		if !slices.Contains(gids, uint32(gid)) {
			gids = append(gids, uint32(gid))
		}
	}
	if security.GetSupplementalGroupsPolicy() == runtimeapi.SupplementalGroupsPolicy_Merge {
		// Only without a group does the library list those that the user is a member of.
		member, err := user.GetExecUser(name, nil, bytes.NewReader(passwd), bytes.NewReader(groups))
		if err != nil {
			return specs.User{}, err
		}
		for _, gid := range member.Sgids {
			add(int64(gid))
		}
	}
	for _, gid := range security.GetSupplementalGroups() {
		add(gid)
	}
	return specs.User{UID: uint32(found.Uid), GID: uint32(found.Gid), AdditionalGids: gids}, nil
}

// readInRoot reads a small file of an image, which may be missing, a link, a device or huge.
func readInRoot(rootfs, name string) ([]byte, error) {
	const limit = 10 << 20
	root, err := os.Open(rootfs)
	if err != nil {
		return nil, err
	}
	defer func() { _ = root.Close() }()
	fd := -1
	for err = unix.EAGAIN; errors.Is(err, unix.EAGAIN); { // a mount elsewhere interrupts the walk
		fd, err = unix.Openat2(int(root.Fd()), name, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT})
	}
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("open the image's /%s: %w", name, err)
	}
	defer func() { _ = unix.Close(fd) }()
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG || stat.Size > limit {
		return nil, errors.Join(fmt.Errorf("the image's /%s is not a regular file of at most %d bytes", name, limit), err)
	}
	file, err := os.Open("/proc/self/fd/" + strconv.Itoa(fd))
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return io.ReadAll(file)
}
