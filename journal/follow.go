package journal

import (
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
func (r *follower) refresh() error {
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
		if r.end = 0; readErr != nil {
			return readErr
		}
	}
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
