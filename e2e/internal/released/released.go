// Package released gives tests the source of the last release.
package released

import (
	"archive/zip"
	"bytes"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore/internal/testenv"
)

// Extract returns the root of a copy. It is for the packages directly under e2e.
func Extract(t testing.TB) (root string) {
	t.Helper()
	named, err := os.ReadFile("../../.ci/api-base")
	require.NoError(t, err)
	commit := strings.TrimSpace(string(named))
	git := testenv.Tool(t, "git")
	if exec.CommandContext(t.Context(), git, "cat-file", "-e", commit).Run() != nil {
		testenv.Missing(t, "this test needs a clone with its whole history: run git fetch --unshallow")
	}
	archive, err := exec.CommandContext(t.Context(), git, "-C", "../..", "archive", "--format=zip", "-0", commit).Output()
	require.NoError(t, err)
	files, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	require.NoError(t, err)
	root = t.TempDir()
	require.NoError(t, os.CopyFS(root, files))
	return root
}
