package disk

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/offsetstore/offsetstore/internal/core"
)

// HoldStaging marks a directory of temporary files as in use until release is
// called or the process dies. Any number of writers may hold it.
func HoldStaging(ctx context.Context, dir string) (release func(), err error) {
	for {
		release, held, err := tryHoldStaging(dir)
		switch {
		case held:
			return release, nil
		case errors.Is(err, errors.ErrUnsupported):
			return func() {}, nil // where this lock does not exist, no sweep can take it either
		case err != nil:
			return nil, &os.PathError{Op: "lock", Path: dir, Err: err}
		case !core.Sleep(ctx, time.Millisecond):
			return nil, &os.PathError{Op: "lock", Path: dir, Err: ctx.Err()}
		}
	}
}

// SweepStaging removes the files that dead writers left in dir, among those
// that isTemp accepts. It returns false if a live writer was in the way. Other
// failures are ignored, since litter harms no position.
func SweepStaging(dir string, isTemp func(name string) bool) bool {
	entries, _ := os.ReadDir(dir)
	entries = slices.DeleteFunc(entries, func(e os.DirEntry) bool {
		return !e.Type().IsRegular() || !isTemp(e.Name())
	})
	if len(entries) == 0 {
		return true
	}
	// A moment with no holder shows that every file listed before it has been
	// renamed or abandoned. Names are never reused, so the lock can go at once.
	lock := stagingLock(dir)
	if alone, err := lock.TryLock(); !alone {
		return err != nil
	}
	_ = lock.Unlock()
	for _, e := range entries {
		_ = os.Remove(filepath.Join(dir, e.Name()))
	}
	return true
}
