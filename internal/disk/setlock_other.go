//go:build !linux && !windows

package disk

import "golang.org/x/sys/unix"

const setLock = unix.F_SETLK
