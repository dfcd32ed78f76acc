package journal

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io/fs"
)

// follower is a read-only store's place in the file. It keeps no file open, so
// it never holds up a writer and always finds the current one.
type follower struct {
	vol    volume
	state  state
	header header
	lap    lap
	end    int64 // 0 if state is not to be built on
	last   landmark
	seen   bool // the file has existed
}

// refresh brings state up to date.
func (r *follower) refresh(ctx context.Context) error {
	f, err := r.vol.open(fileName, false)
	if errors.Is(err, fs.ErrNotExist) && !r.seen {
		return nil // no writer has been here yet
	}
	if err != nil {
		return err
	}
	defer f.Close()
	r.seen = true
	for {
		s, err := newScanner(f)
		if err == nil {
			err = r.catchUp(s)
		}
		if s == nil || s.header.version == 1 {
			return err
		}
		// A writer that has begun another lap may have overwritten this one.
		now, readErr := readPointers(f)
		if readErr == nil && now == s.pointers {
			return err
		}
		r.end = 0
		if err := cmp.Or(readErr, ctx.Err()); err != nil || r.catchUpOnCopy(f, s.size) {
			return err
		}
	}
}

// catchUpOnCopy is for a reader that decodes more slowly than the writer goes round.
// It has to be ahead of the writer for one read only.
func (r *follower) catchUpOnCopy(f file, size int64) bool {
	b := make([]byte, size)
	if _, err := f.ReadAt(b, 0); err != nil {
		return false
	}
	now, readErr := readPointers(f)
	s, err := newScanner(copied{f, b})
	return readErr == nil && err == nil && now == s.pointers && r.catchUp(s) == nil
}

// copied is a file that is read from memory.
type copied struct {
	file
	contents []byte
}

func (c copied) ReadAt(b []byte, at int64) (int, error) {
	return bytes.NewReader(c.contents).ReadAt(b, at)
}

func (r *follower) catchUp(s *scanner) (err error) {
	// The last frame may have been of a flush that failed, and be gone.
	resumed := r.end != 0 && s.header == r.header && s.lap == r.lap && s.stillHas(r.last)
	if resumed {
		s.last = r.last
	} else {
		r.state, r.header, r.lap, r.end = state{}, s.header, s.lap, s.start
	}
	r.end, _, err = s.replay(r.state, r.end, resumed)
	if r.last = s.last; err != nil {
		r.end = 0
	}
	return err
}
