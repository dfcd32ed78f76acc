//go:build linux

package operator

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore/internal/testenv"
)

// command is the path of the built command.
var command string

func TestMain(m *testing.M) {
	testenv.RunChild(map[string]func([]string) error{"seeker": seeker, "full disk": onFullDisk})
	dir, err := os.MkdirTemp("", "offsetstore-bin")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	command = filepath.Join(dir, "offsetstore")
	if out, err := build("../../cmd/offsetstore", command).CombinedOutput(); err != nil {
		panic(fmt.Sprintf("go build: %v\n%s", err, out))
	}
	m.Run()
}

func build(dir, program string) *exec.Cmd {
	return exec.Command("go", "-C", dir, "build", "-buildvcs=false", "-ldflags=-s -w", "-o", program, ".")
}

// result is what a process has printed.
type result struct {
	stdout, stderr string
	err            error
}

func try(cmd *exec.Cmd) result {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	return result{stdout.String(), stderr.String(), err}
}

func must(t *testing.T, program string, args ...string) result {
	t.Helper()
	r := try(exec.CommandContext(t.Context(), program, args...))
	require.NoError(t, r.err, "%q: %s", args, r.stderr)
	return r
}
