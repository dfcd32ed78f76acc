//go:build !linux

package pgtest

import "os/exec"

// Outside Linux the server runs as the test's own user.

func handOver(string) error { return nil }

func confine(*exec.Cmd) {}
