package filetest_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/filetest"
	"github.com/offsetstore/offsetstore/internal/testenv"
)

// These tests watch and fail a real process's system calls with strace, so the
// store needs no hooks for them.

func init() {
	// strace then sees a save whole, and in order, on the one thread it follows.
	runtime.LockOSThread()

	children["one"] = func(args []string) error {
		store, err := offsetstore.NewFileStore(args[1])
		if err != nil {
			return err
		}
		switch topic := args[1] + "/orders"; args[0] {
		case "delete":
			err = store.Delete(context.Background(), "orders", 0)
		case "batch":
			err = store.Commit(context.Background(), offsetstore.Position{Topic: "orders", Offset: 42},
				offsetstore.Position{Topic: "orders", Partition: 1, Offset: 43}, offsetstore.Position{Topic: "audit", Offset: 44})
		case "restore":
			err = errors.Join(store.Save("orders", 0, 1), os.RemoveAll(topic), os.MkdirAll(topic+"/.tmp", 0o777),
				os.Chtimes(args[1], time.Time{}, time.Unix(1, 0)), // a clock tick later, without the wait
				store.Save("orders", 0, 42))
		default:
			err = store.Save("orders", 0, 42)
		}
		if err == nil {
			fmt.Print("returned")
		}
		return err
	}
	children["full"] = saveOnAFullDisk
}

// trace runs one save or delete, and returns its system calls and its output.
func trace(t *testing.T, op, dir string, flags ...string) (calls []string, output string) {
	t.Helper()
	log := filepath.Join(t.TempDir(), "trace")
	cmd := testenv.Child(t, "one", op, dir)
	cmd.Path = testenv.Tool(t, "strace")
	cmd.Args = slices.Concat([]string{cmd.Path, "-y", "-s", "4096", "-o", log, "-e", "trace=%file,write,fsync,flock"}, flags, cmd.Args)
	out, _ := cmd.CombinedOutput()
	data, _ := os.ReadFile(log)
	if !strings.Contains(string(data), "+++ exited") {
		testenv.Missing(t, "this test needs strace to be allowed to trace: "+string(out))
	}
	return strings.Split(string(data), "\n"), string(out)
}

// find returns the index of the first call that matches pattern.
func find(t *testing.T, calls []string, pattern string) int {
	t.Helper()
	i := slices.IndexFunc(calls, regexp.MustCompile(pattern).MatchString)
	require.GreaterOrEqual(t, i, 0, "no call matches %s in:\n%s", pattern, strings.Join(calls, "\n"))
	return i
}

func requireInOrder(t *testing.T, calls []string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		calls = calls[find(t, calls, pattern)+1:]
	}
}

const (
	tempFile   = `/orders/\.tmp/\.0\.offset\d+`
	createCall = `^openat\(.*` + tempFile + `", .*O_EXCL`
	writeCall  = `^write\(\d+<.*` + tempFile + `>, "42\\n"`
	fsyncCall  = `^fsync\(\d+<.*` + tempFile + `>\)`
	renameCall = `^rename.*` + tempFile + `", .*/orders/0\.offset"`
	returnCall = `^write\(1<.*"returned"`
)

func dirSyncCall(dir string) string { return `^fsync\(\d+<` + regexp.QuoteMeta(dir) + `>\)` }

func TestSaveWritesSyncsRenamesSyncsAndOnlyThenReturns(t *testing.T) {
	base := filetest.TempDir(t)
	dir := base + "/new/store"
	made := []string{base + "/new", dir, dir + "/orders"}

	calls, _ := trace(t, "save", dir)
	requireInOrder(t, calls, createCall, writeCall, fsyncCall, renameCall, dirSyncCall(dir+"/orders"), returnCall)
	for _, d := range made {
		requireInOrder(t, calls, `^mkdir.*"`+regexp.QuoteMeta(d)+`"`, dirSyncCall(filepath.Dir(d)), returnCall)
	}

	// The process that made them could have been killed before it synced them.
	calls, _ = trace(t, "save", dir)
	for _, d := range made {
		requireInOrder(t, calls, dirSyncCall(filepath.Dir(d)), returnCall)
	}

	calls, _ = trace(t, "restore", dir)
	requireInOrder(t, calls, `^mkdir.*/orders"`, dirSyncCall(dir), returnCall)

	calls, _ = trace(t, "delete", dir)
	requireInOrder(t, calls, `^unlink.*/orders/0\.offset"`, dirSyncCall(dir+"/orders"), returnCall)
}

func TestABatchSyncsEachDirectoryOnceAfterItsRenames(t *testing.T) {
	dir := filetest.TempDir(t)
	calls, _ := trace(t, "batch", dir, "-f")
	for i := range calls {
		// Each line starts with its thread, and may be cut short by another thread's.
		calls[i] = strings.Replace(strings.TrimLeft(calls[i], "0123456789 "), " <unfinished ...>", ")", 1)
	}
	for _, file := range [][2]string{{"orders", "0"}, {"orders", "1"}, {"audit", "0"}} {
		temp, dirSync := "/"+file[0]+`/\.tmp/\.`+file[1]+`\.offset\d+`, dirSyncCall(dir+"/"+file[0])
		requireInOrder(t, calls, `^write\(.*`+temp, `^fsync\(.*`+temp, `^rename.*`+temp, dirSync, returnCall)
		later := calls[find(t, calls, dirSync)+1:]
		assert.False(t, slices.ContainsFunc(later, regexp.MustCompile(dirSync).MatchString), "synced twice")
	}
}

func TestAFailedDirectorySyncFailsOnlyThatTopicOfABatch(t *testing.T) {
	dir := filetest.TempDir(t)
	require.NoError(t, filetest.Open(t, dir).Save("orders", 0, 7))
	_, output := trace(t, "batch", dir, "-f", "-P", dir+"/orders", "-e", "inject=fsync:error=EIO")
	assert.Contains(t, output, dir+"/orders/0.offset")
	assert.Contains(t, output, dir+"/orders/1.offset")
	assert.Contains(t, output, syscall.EIO.Error())
	assert.NotContains(t, output, dir+"/audit")
}

// saveFailing saves 42 over 7 while the call that matches pattern fails with errno.
func saveFailing(t *testing.T, dir, pattern, errno string) (output string) {
	t.Helper()
	store := filetest.Open(t, dir)
	// The Go runtime makes a few calls of its own, which now and then shift the count.
	for range 5 {
		require.NoError(t, store.Save("orders", 0, 7))
		calls, _ := trace(t, "save", dir)
		at := find(t, calls, pattern)
		name, _, _ := strings.Cut(calls[at], "(")
		nth := len(slices.DeleteFunc(calls[:at+1], func(c string) bool { return !strings.HasPrefix(c, name+"(") }))

		require.NoError(t, store.Save("orders", 0, 7))
		calls, output = trace(t, "save", dir, "-e", fmt.Sprintf("inject=%s:error=%s:when=%d", name, errno, nth))
		if slices.ContainsFunc(calls, regexp.MustCompile(pattern+".*INJECTED").MatchString) {
			return output
		}
	}
	require.FailNow(t, "the failure never hit "+pattern)
	return ""
}

func TestAFailureAtEachStepIsReturnedAndLeavesAWholeValue(t *testing.T) {
	dir := filetest.TempDir(t)
	for step, c := range map[string]struct{ call, left string }{
		"parent sync":    {dirSyncCall(dir), "7\n"},
		"lock":           {`^flock\(.*\.tmp>, LOCK_SH`, "7\n"},
		"create":         {createCall, "7\n"},
		"write":          {writeCall, "7\n"},
		"fsync":          {fsyncCall, "7\n"},
		"rename":         {renameCall, "7\n"},
		"directory sync": {dirSyncCall(dir + "/orders"), "42\n"},
	} {
		for errno, cause := range map[string]error{"EIO": syscall.EIO, "ENOSPC": syscall.ENOSPC} {
			t.Run(step+" "+errno, func(t *testing.T) {
				output := saveFailing(t, dir, c.call, errno)
				assert.Contains(t, output, dir+"/orders/0.offset")
				assert.Contains(t, output, cause.Error())
				assert.NotContains(t, output, "returned")
				assert.Equal(t, map[string]string{"orders/0.offset": c.left}, filetest.Files(t, dir))
			})
		}
	}
}

func TestAFileSystemThatCannotSyncDirectoriesIsTolerated(t *testing.T) {
	dir := filetest.TempDir(t)
	for _, errno := range []string{"EINVAL", "EOPNOTSUPP", "EBADF", "ENOTTY"} {
		assert.Equal(t, "returned", saveFailing(t, dir, dirSyncCall(dir+"/orders"), errno), errno)
	}
	assert.Contains(t, saveFailing(t, dir, fsyncCall, "EINVAL"), "invalid argument", "a file's fsync is never optional")
}

func saveOnAFullDisk(args []string) error {
	const size = 1 << 20
	dir := args[0]
	if err := testenv.MountSmallDisk(dir, size); err != nil {
		return err
	}
	store, err := offsetstore.NewFileStore(dir)
	if err != nil {
		return err
	}
	report := func(offset int64) {
		err := store.Save("orders", 0, offset)
		text, _ := os.ReadFile(dir + "/orders/0.offset")
		litter, _ := os.ReadDir(dir + "/orders/.tmp")
		fmt.Printf("saved=%t full=%t file=%q litter=%d\n", err == nil, errors.Is(err, syscall.ENOSPC), text, len(litter))
	}
	report(1)
	free := testenv.FillDisk(dir, size)
	report(2)
	err = free()
	report(3)
	return err
}

func TestAFullDiskKeepsTheOldValue(t *testing.T) {
	out, err := testenv.Isolate(t, testenv.Child(t, "full", t.TempDir())).CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.Equal(t, `saved=true full=false file="1\n" litter=0
saved=false full=true file="1\n" litter=0
saved=true full=false file="3\n" litter=0
`, string(out))
}
