package disk

import "golang.org/x/sys/unix"

// setLock takes a lock that belongs to the open file, and so outlasts the closing of
// another handle, as by a backup in the same process.
const setLock = unix.F_OFD_SETLK
