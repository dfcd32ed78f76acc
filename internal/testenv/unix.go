//go:build unix

package testenv

import (
	"os"
	"syscall"
)

// DropRoot makes a child that runs as root subject to file permissions.
func DropRoot() error {
	if os.Geteuid() != 0 {
		return nil
	}
	const nobody = 65534
	return syscall.Setuid(nobody)
}
