package posfile

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// readDir reads the offset and checkpoint files directly in dir.
func (r *reader) readDir(dir *os.File) error {
	var names []string
	for {
		batch, err := dir.Readdirnames(1024)
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		if names = append(names, batch...); len(names) > maxPositions {
			return errors.New("the directory is over the limit of a million files; split it")
		}
	}
	slices.Sort(names)
	if !slices.ContainsFunc(names, isPositionFile) {
		return errors.New("there are no *.offset or checkpoint files directly in this directory; if it is a store, use copy")
	}
	grouped := slices.ContainsFunc(names, func(name string) bool {
		return slices.ContainsFunc(readings(name), r.isOfGroup)
	})
	for _, name := range names {
		r.name = filepath.Join(dir.Name(), name)
		if err := r.readDirEntry(name, grouped); err != nil {
			return err
		}
	}
	return nil
}

func isPositionFile(name string) bool {
	return isOffsetFile(name) || name == ".checkpoint" || strings.HasSuffix(name, "-offset-checkpoint")
}

func (r *reader) readDirEntry(name string, grouped bool) error {
	if !isPositionFile(name) {
		r.note("passed over %s, which is not named as an offset or checkpoint file", r.name)
		return nil
	}
	info, err := os.Stat(r.name)
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		r.note("passed over %s, which is not a regular file", r.name)
		return nil
	}
	// The name may have become a pipe's since, and opening that would wait.
	f, err := os.OpenFile(r.name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	if isOffsetFile(name) {
		return r.readOffsetFile(f, name, grouped)
	}
	text, err := r.readText(f)
	if err != nil {
		return err
	}
	return r.readCheckpoint(text)
}
