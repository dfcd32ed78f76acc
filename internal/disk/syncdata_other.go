//go:build !linux

package disk

import "os"

// SyncData makes a file's content and size durable. On macOS only Sync also
// empties the drive's cache.
func SyncData(f *os.File) error { return f.Sync() }
