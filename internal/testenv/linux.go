//go:build linux

package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
)

// Isolate gives cmd a mount namespace of its own, so that it can call
// [MountSmallDisk] without privileges and without leaving a mount behind.
func Isolate(t testing.TB, cmd *exec.Cmd) *exec.Cmd {
	t.Helper()
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	probe := exec.Command(Tool(t, "mount"), "-t", "tmpfs", "tmpfs", t.TempDir())
	probe.SysProcAttr = cmd.SysProcAttr
	if out, err := probe.CombinedOutput(); err != nil {
		Missing(t, fmt.Sprintf("this test needs to mount in a user namespace: %v %s", err, out))
	}
	return cmd
}

// MountSmallDisk mounts a file system of the given size on dir.
func MountSmallDisk(dir string, size int) error {
	return syscall.Mount("tmpfs", dir, "tmpfs", 0, fmt.Sprintf("size=%d", size))
}

// FillDisk uses up the space of a disk from [MountSmallDisk] until free is called.
func FillDisk(dir string, size int) (free func() error) {
	path := filepath.Join(dir, "ballast file")
	_ = os.WriteFile(path, make([]byte, size), 0o666) // ends with ENOSPC
	return func() error { return os.Remove(path) }
}
