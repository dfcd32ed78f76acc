//go:build unix

package filetest_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/disk"
	"github.com/offsetstore/offsetstore/internal/filetest"
	"github.com/offsetstore/offsetstore/internal/testenv"
)

func init() {
	children["unprivileged"] = func(args []string) error {
		if err := testenv.DropRoot(); err != nil {
			return err
		}
		store, err := offsetstore.NewFileStore(args[0])
		if err != nil {
			return fmt.Errorf("at open: %w", err)
		}
		_, err = store.Load("orders", 0)
		return errors.Join(err, store.Save("orders", 1, 1))
	}
	children["many"] = saveManyWithFewFiles
}

func TestWhateverElseStandsAtAFilesPathIsCorrupt(t *testing.T) {
	target := filetest.WriteFile(t, t.TempDir(), "target", "5\n")
	link := func(to string) func(string) error { return func(path string) error { return os.Symlink(to, path) } }
	for name, create := range map[string]func(path string) error{
		"pipe":           func(path string) error { return unix.Mkfifo(path, 0o666) },
		"dangling link":  link("nowhere"),
		"link loop":      link("0.offset"),
		"link to a file": link(target),
		"link to device": link("/dev/zero"),
		"socket": func(path string) error {
			l, err := net.Listen("unix", path)
			if err == nil {
				l.(*net.UnixListener).SetUnlinkOnClose(false)
				err = l.Close()
			}
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir()) // a socket's path must be short
			require.NoError(t, os.Mkdir("orders", 0o777))
			require.NoError(t, create("orders/0.offset"))
			store := filetest.Open(t, ".")
			_, err := store.Load("orders", 0)
			assert.ErrorIs(t, err, offsetstore.ErrCorrupt)
			assert.ErrorContains(t, err, "not a regular file")
			_, err = store.List(t.Context())
			assert.ErrorIs(t, err, offsetstore.ErrCorrupt)

			require.NoError(t, store.Save("orders", 0, 9))
			assert.EqualValues(t, 9, filetest.Load(t, store, "orders", 0))
			assert.Equal(t, map[string]string{"target": "5\n"}, filetest.Files(t, filepath.Dir(target)))
		})
	}
}

func TestLinksInTheStoreAreNotFollowed(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	filetest.WriteFile(t, outside, "0.offset", "5\n")
	filetest.WriteFile(t, outside, ".0.offset1", "looks like a leftover")
	before := filetest.Files(t, outside)
	require.NoError(t, os.Symlink(outside, filepath.Join(dir, "linked")))
	require.NoError(t, os.Symlink("nowhere", filepath.Join(dir, "dangling")))
	require.NoError(t, os.Mkdir(filepath.Join(dir, "orders"), 0o777))
	require.NoError(t, os.Symlink(outside, filepath.Join(dir, "orders", ".tmp")))

	store := filetest.Open(t, dir)
	for _, topic := range []string{"linked", "dangling"} {
		_, err := store.Load(topic, 0)
		assert.ErrorContains(t, err, "symbolic link")
		assert.ErrorContains(t, store.Save(topic, 0, 1), "symbolic link")
		assert.ErrorContains(t, store.Delete(t.Context(), topic, 0), "symbolic link")
	}
	assert.ErrorContains(t, store.Save("orders", 0, 1), "symbolic link")
	listed, err := store.List(t.Context())
	assert.NoError(t, err)
	assert.Empty(t, listed)
	assert.Equal(t, before, filetest.Files(t, outside))
}

func TestAVanishedDirectoryIsAnErrorNotAbsence(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "store")
	writer := filetest.Open(t, dir)
	require.NoError(t, writer.Save("orders", 0, 1))
	reader := filetest.Open(t, dir, offsetstore.ReadOnly())

	check := func(cause string) {
		for _, store := range []*offsetstore.FileStore{writer, reader} {
			_, err := store.Load("orders", 0)
			assert.ErrorContains(t, err, cause)
			_, err = store.List(t.Context())
			assert.ErrorContains(t, err, cause)
		}
		assert.ErrorContains(t, writer.Save("orders", 0, 2), cause)
		assert.ErrorContains(t, writer.Delete(t.Context(), "orders", 0), cause)
	}
	require.NoError(t, os.RemoveAll(dir))
	check("vanished")
	require.NoError(t, os.Mkdir(dir, 0o777)) // as an unmounted volume leaves its mount point
	check("replaced")
}

func TestALookalikeOfTheDirectoryIsNotWrittenTo(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "store")
	store := filetest.Open(t, dir)
	require.NoError(t, store.Save("orders", 0, 1))
	require.NoError(t, os.Rename(dir, dir+".old"))
	require.NoError(t, os.MkdirAll(dir+"/orders/.tmp", 0o777))
	assert.ErrorContains(t, store.Save("orders", 0, 2), "replaced")

	require.NoError(t, os.Link(dir+".old/@lock", dir+"/@lock")) // as cp -al does
	assert.ErrorIs(t, store.Save("orders", 0, 2), offsetstore.ErrBroken)
	assert.Empty(t, filetest.Files(t, dir))
}

func TestALinkThatAppearsBetweenSavesIsNotFollowed(t *testing.T) {
	for _, name := range []string{"orders", "orders/.tmp"} {
		dir, outside := t.TempDir(), filepath.Join(t.TempDir(), "moved")
		store := filetest.Open(t, dir)
		require.NoError(t, store.Save("orders", 0, 1))
		require.NoError(t, os.Rename(filepath.Join(dir, name), outside))
		require.NoError(t, os.Symlink(outside, filepath.Join(dir, name)))
		assert.ErrorContains(t, store.Save("orders", 0, 2), "symbolic link", name)
	}
}

func TestAWriterWhoseLockFileWasRemovedStops(t *testing.T) {
	dir := t.TempDir()
	consumer := filetest.Open(t, dir)
	require.NoError(t, os.Remove(filepath.Join(dir, "@lock")))
	require.NoError(t, filetest.Open(t, dir, offsetstore.Exclusive()).Save("orders", 0, 1))
	assert.ErrorContains(t, consumer.Save("orders", 0, 2), "@lock was removed")
	assert.ErrorIs(t, consumer.Save("orders", 0, 2), offsetstore.ErrBroken)
	assert.ErrorContains(t, consumer.Delete(t.Context(), "orders", 0), "@lock was removed")
	assert.EqualValues(t, 1, filetest.Load(t, consumer, "orders", 0))
}

func TestALinkToAMissingDirectoryIsNamedAtOpen(t *testing.T) {
	link := filepath.Join(t.TempDir(), "store")
	require.NoError(t, os.Symlink("unmounted/volume", link))
	_, err := offsetstore.NewFileStore(filepath.Join(link, "offsets"))
	assert.ErrorContains(t, err, "is a link to unmounted/volume, which does not exist")
}

func TestAFrozenSweeperDoesNotOutlastTheContext(t *testing.T) {
	dir := t.TempDir()
	store := filetest.Open(t, dir)
	require.NoError(t, store.Save("orders", 0, 1))
	sweeper, err := os.Open(filepath.Join(dir, "orders", ".tmp"))
	require.NoError(t, err)
	defer sweeper.Close()
	require.NoError(t, unix.Flock(int(sweeper.Fd()), unix.LOCK_EX))

	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	assert.ErrorIs(t, store.Commit(ctx, offsetstore.Position{Topic: "orders", Offset: 2}), context.DeadlineExceeded)
}

func TestPermissionsAreReportedWithTheirCause(t *testing.T) {
	// Not t.TempDir, which another user may be unable to enter.
	dir, err := os.MkdirTemp("/tmp", "offsetstore")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, errors.Join(os.Chmod(dir, 0o700), os.RemoveAll(dir))) })
	require.NoError(t, filetest.Open(t, dir).Save("orders", 0, 1))
	chmod := func(mode fs.FileMode, names ...string) {
		for _, name := range names {
			require.NoError(t, os.Chmod(filepath.Join(dir, name), mode))
		}
	}
	run := func() string {
		out, _ := testenv.Child(t, "unprivileged", dir).CombinedOutput()
		return string(out)
	}

	chmod(0o444, "@lock", "orders/0.offset")
	chmod(0o777, ".", "orders", "orders/.tmp")
	assert.Empty(t, run(), "files that another user made are no obstacle")
	chmod(0, "orders/0.offset")
	assert.Regexp(t, `^offsetstore: load .*0\.offset.*permission denied`, run())
	chmod(0o555, ".")
	assert.Regexp(t, "^at open: .*not writable.*permission denied", run())
}

func TestModesComeFromTheUmaskAlone(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "store")
	defer unix.Umask(unix.Umask(0o007))
	store := filetest.Open(t, dir)
	require.NoError(t, store.Save("orders", 0, 1))
	require.NoError(t, os.Chmod(filepath.Join(dir, "orders", "0.offset"), 0o400))
	require.NoError(t, store.Save("orders", 0, 2))
	for name, want := range map[string]fs.FileMode{".": 0o770, "@lock": 0o660, "orders": 0o770, "orders/.tmp": 0o770, "orders/0.offset": 0o660} {
		info, err := os.Stat(filepath.Join(dir, name))
		require.NoError(t, err)
		assert.Equal(t, want, info.Mode().Perm(), name)
	}
}

func TestABusyTopicIsSweptByALaterSave(t *testing.T) {
	dir := t.TempDir()
	temp := filetest.WriteFile(t, dir, "orders/.tmp/.3.offset77", "a live writer's")
	release, err := disk.HoldStaging(t.Context(), filepath.Dir(temp))
	require.NoError(t, err)
	store := filetest.Open(t, dir)
	require.NoError(t, store.Save("orders", 0, 1))
	assert.FileExists(t, temp)

	release()
	require.NoError(t, store.Save("orders", 0, 2))
	assert.NoFileExists(t, temp)
}

func saveManyWithFewFiles(args []string) error {
	if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 256, Max: 256}); err != nil {
		return err
	}
	store, err := offsetstore.NewFileStore(args[0])
	if err != nil {
		return err
	}
	batch := make([]offsetstore.Position, 10_000)
	for i := range batch {
		batch[i] = offsetstore.Position{Topic: fmt.Sprint("t", i%300), Partition: int32(i), Offset: 1}
	}
	errs := make([]error, 500)
	var wg sync.WaitGroup
	for i := range errs {
		wg.Go(func() { errs[i] = store.Save("single", int32(i), 1) })
	}
	err = store.Commit(context.Background(), batch...)
	wg.Wait()
	listed, listErr := store.List(context.Background())
	fmt.Print(len(listed))
	return errors.Join(append(errs, err, listErr)...)
}

func TestTenThousandPartitionsFitIn256OpenFiles(t *testing.T) {
	out, err := testenv.Child(t, "many", t.TempDir()).CombinedOutput()
	require.NoError(t, err, "%.2000s", out)
	assert.Equal(t, "10500", string(out))
}
