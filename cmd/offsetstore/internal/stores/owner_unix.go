//go:build unix

package stores

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// actAsOwner makes root the user and group of a directory, or of the nearest one above a
// missing path, and gives new files the rights that the directory has. finish comes after
// the last write.
func actAsOwner(path string) (finish func() error, _ error) {
	finish = func() error { return nil }
	if os.Geteuid() != 0 {
		return finish, nil
	}
	if wd, err := os.Getwd(); err == nil && !filepath.IsAbs(path) {
		path = wd + "/" + path // not Join, which would take a .. without following the link before it
	}
	dir, below := path, "."
	info, err := os.Stat(dir)
	for ; errors.Is(err, fs.ErrNotExist); info, err = os.Stat(dir) {
		dir, below = filepath.Dir(dir), filepath.Base(dir)
	}
	if err != nil || !info.IsDir() {
		return finish, nil //nolint:nilerr // the store says what is wrong with the path
	}
	owner, _ := info.Sys().(*syscall.Stat_t)
	uid, gid := int(owner.Uid), int(owner.Gid)
	if uid == 0 && (info.Mode()&fs.ModeSticky != 0 || below != "." && gid == 0 && info.Mode()&0o022 == 0) {
		return finish, nil // such as /tmp or /var/lib, which say nothing of who will use the store
	}
	syscall.Umask(int(^info.Mode() & 0o077))
	if err := syscall.Setegid(gid); err != nil || uid == 0 {
		return finish, err
	}
	if err := syscall.Seteuid(uid); err != nil || isReachable(dir) {
		return finish, err
	}
	// The owner has it under another path, as a container has its volume.
	return func() error { return handOver(dir, below, uid) }, syscall.Seteuid(0)
}

func isReachable(dir string) bool {
	_, err := filepath.EvalSymlinks(dir)
	return err == nil
}

// handOver gives root's files in dir/below to a user. It follows no link out of dir.
func handOver(dir, below string, uid int) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return fs.WalkDir(root.FS(), below, func(name string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := root.Lstat(name)
		if err != nil {
			return err
		}
		if file, _ := info.Sys().(*syscall.Stat_t); file.Uid == 0 && (info.IsDir() || file.Nlink == 1) {
			return root.Lchown(name, uid, -1)
		}
		return nil
	})
}
