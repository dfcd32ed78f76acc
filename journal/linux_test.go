//go:build linux

package journal_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/testenv"
	"github.com/offsetstore/offsetstore/journal"
)

func init() {
	runtime.LockOSThread() // strace follows only the first thread
	children["full"] = commitOnAFullDisk
	children["unprivileged"] = func(args []string) error {
		return cmp.Or(testenv.DropRoot(), children["traced"](args))
	}
	children["traced"] = func(args []string) error {
		store, err := journal.Open(args[0])
		if err != nil {
			return err
		}
		fmt.Print("opened")
		err = store.Save("orders", 0, 1)
		fmt.Print("saved")
		for range 100 {
			_, _ = store.Load("orders", 0)
		}
		fmt.Print("loaded")
		return err
	}
}

func TestASaveIsOneWriteAndOneFlushAndALoadIsNoCall(t *testing.T) {
	log := filepath.Join(t.TempDir(), "trace")
	cmd := testenv.Child(t, "traced", t.TempDir())
	cmd.Path = testenv.Tool(t, "strace")
	cmd.Args = append([]string{cmd.Path, "-o", log, "-e", "signal=none", "-e", "trace=%file,%desc"}, cmd.Args...)
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	data, err := os.ReadFile(log)
	require.NoError(t, err)

	stages := regexp.MustCompile(`write\(1, .*\n`).Split(string(data), -1)
	require.Len(t, stages, 4)
	changes := func(stage string) string {
		return strings.Join(regexp.MustCompile(`(?m)^(pwrite64|fdatasync|fsync|rename)`).FindAllString(stage, -1), " ")
	}
	assert.Regexp(t, "pwrite64 fdatasync rename fsync$", changes(stages[0]))
	assert.Equal(t, "pwrite64 fdatasync", changes(stages[1]))
	assert.Empty(t, stages[2])
}

func commitOnAFullDisk(args []string) error {
	const size = 8 << 20
	ctx, dir := context.Background(), args[0]
	if err := testenv.MountSmallDisk(dir, size); err != nil {
		return err
	}
	store, err := journal.Open(dir)
	if err != nil {
		return err
	}
	free := testenv.FillDisk(dir, size)
	acked := int64(0)
	for ; err == nil; acked++ {
		err = store.Commit(ctx, round(acked+1)...)
	}
	acked--
	entries, _ := os.ReadDir(dir)
	fmt.Printf("some acked=%t full=%t files=%d\n", acked > 0, errors.Is(err, syscall.ENOSPC) && errors.Is(err, offsetstore.ErrBroken), len(entries))

	report := func(store *journal.Store, err error) {
		if err != nil {
			fmt.Printf("open: full=%t\n", errors.Is(err, syscall.ENOSPC))
			return
		}
		stored, _ := store.Load("orders", 3)
		fmt.Printf("kept=%t writes=%t\n", *stored == acked, store.Save("other", 0, 1) == nil)
		_ = store.Close()
	}
	report(store, nil)
	report(journal.Open(dir, offsetstore.ReadOnly()))
	report(journal.Open(dir))
	err = free()
	report(journal.Open(dir))
	return err
}

func TestAFullDiskLosesNothing(t *testing.T) {
	out, err := testenv.Isolate(t, testenv.Child(t, "full", t.TempDir())).CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.Equal(t, `some acked=true full=true files=3
kept=true writes=false
kept=true writes=false
open: full=true
kept=true writes=true
`, string(out))
}

func TestACommitToAFileThatIsGoneFails(t *testing.T) {
	for name, remove := range map[string]func(dir string) error{
		"the directory": os.RemoveAll,
		"the file":      func(dir string) error { return os.Remove(filepath.Join(dir, "@journal")) },
		"the lock":      func(dir string) error { return os.Remove(filepath.Join(dir, "@lock")) },
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			store, reader := mustOpen(t, dir), mustOpen(t, dir, offsetstore.ReadOnly())
			require.NoError(t, store.Save("orders", 0, 1))
			require.NoError(t, remove(dir))
			assert.ErrorIs(t, store.Save("orders", 0, 2), offsetstore.ErrBroken)
			stored, err := reader.Load("orders", 0)
			assert.True(t, stored != nil || err != nil, "what is gone is not absent")
		})
	}
}

func TestAPipeInTheFilesPlaceIsCorrupt(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, syscall.Mkfifo(filepath.Join(dir, "@journal"), 0o666))
	_, err := journal.Open(dir)
	assert.ErrorIs(t, err, offsetstore.ErrCorrupt)
	assert.ErrorContains(t, err, "a named pipe")
}

func TestAFileThatAnotherUserWroteIsTakenOver(t *testing.T) {
	// Not t.TempDir, which another user may be unable to enter.
	dir, err := os.MkdirTemp("/tmp", "offsetstore")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
	store := mustOpen(t, dir)
	require.NoError(t, errors.Join(store.Save("audit", 0, 5), store.Close(), os.Chmod(dir, 0o777)))
	require.NoError(t, errors.Join(os.Chmod(dir+"/@journal", 0o444), os.Chmod(dir+"/@lock", 0o444)))

	out, err := testenv.Child(t, "unprivileged", dir).CombinedOutput()
	require.NoError(t, err, "%s", out)
	got, err := mustOpen(t, dir, offsetstore.ReadOnly()).List(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []position{{Topic: "audit", Offset: 5}, {Topic: "orders", Offset: 1}}, got)
}
