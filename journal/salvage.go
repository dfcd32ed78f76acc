package journal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/disk"
	"github.com/offsetstore/offsetstore/internal/option"
)

// Report says what [Salvage] found.
type Report struct {
	// Kept is the path of a copy of the damaged file, or "" if there was no
	// damage. Nothing was changed then, and all is Current as far as this file
	// shows, whatever an earlier Salvage doubted.
	Kept string

	// Damaged has the byte at which each damaged stretch of that file starts.
	Damaged []int64

	// Current has the positions that were written after the last damage.
	Current []offsetstore.Position

	// Doubtful has the other positions that were recovered. A lost flush may have
	// changed or deleted any of them, and may have held others that are now absent.
	Doubtful []offsetstore.Position
}

// Salvage makes a damaged journal open again, from every frame that is still
// valid, and keeps a copy of the damaged file beside it. Positions may go back in
// time or be missing afterwards, so read the report before a consumer starts. No
// writer may have the journal open. An error that comes after the copy was made
// comes with the report, since the journal may have been replaced already.
func Salvage(dir string) (Report, error) {
	var report Report
	// Looked at first, so that a mistyped name creates nothing.
	_, err := os.Lstat(filepath.Join(dir, fileName))
	vol := &osVolume{}
	if err == nil {
		vol.dir, err = disk.OpenStore(dir, disk.Journal, option.Set{})
	}
	if err == nil {
		report, err = salvage(vol, defaults)
		err = errors.Join(err, vol.close())
	}
	if err != nil {
		return report, fmt.Errorf("offsetstore: salvage journal %s: %w", dir, err)
	}
	return report, nil
}

func salvage(vol volume, g geometry) (report Report, err error) {
	healthy := follower{vol: vol, seen: true}
	if err := healthy.refresh(context.Background()); !errors.As(err, new(*damage)) {
		return Report{Current: healthy.state.list()}, explain(vol, err)
	}
	f, err := vol.open(fileName, false)
	if err != nil {
		return report, err
	}
	all, current, damaged, err := gather(f)
	if err == nil {
		report.Kept, err = keepCopy(vol, f)
	}
	if err = errors.Join(err, f.Close()); err != nil {
		return report, err
	}
	report.Damaged, report.Current = damaged, current.list()
	all.each(func(topic string, partition int32, e entry) {
		if current[topic].get(partition).extra == nil {
			report.Doubtful = append(report.Doubtful, e.position(topic, partition))
		}
	})

	l := &log{vol: vol, geometry: g}
	if err = l.rewrite(all); err == nil {
		err = l.markClosed()
	}
	return report, errors.Join(err, l.release())
}

// gather applies every valid frame to all, and those after the last damage to
// current too.
func gather(f file) (all, current state, damaged []int64, err error) {
	all, current = state{}, state{}
	s, err := newScanner(f)
	var broken *damage
	if err != nil && !errors.As(err, &broken) {
		return nil, nil, nil, err
	}
	// The header or the pointers, rather than the file's end.
	if broken != nil && (broken.at < s.size || s.header == header{}) {
		damaged, broken = append(damaged, broken.at), nil
	}
	if s.lap != (lap{}) {
		s.header.version = cmp.Or(s.header.version, version) // it has pointers
		if err := s.checkPointers(); errors.As(err, new(*damage)) {
			damaged, s.lap = append(damaged, firstPointer), lap{}
		} else if err != nil {
			return nil, nil, nil, err
		}
	}
	headless, sure := s.header.size == 0 || s.lap == lap{}, true
	if s.lap == (lap{}) {
		if sure, err = s.guessLap(); err != nil {
			return nil, nil, nil, err
		}
	}
	if err := s.makeUpForSnapshot(all, sure); err != nil {
		return nil, nil, nil, err
	}
	defer func() {
		if !sure {
			current = state{}
		}
	}()
	apply := func(to state, fr *frame) bool { return to.apply(fr.payload, s.header.version) }
	note := func(at int64) { damaged, current = append(damaged, min(at, s.size)), state{} }
	for at := s.start; at != 0; {
		fr, err := s.frameAt(at)
		switch {
		case err != nil:
			return nil, nil, nil, err
		case fr != nil && len(fr.payload) == 0:
			later, err := s.nextFrame(at)
			if err != nil {
				return nil, nil, nil, err
			}
			if later == 0 && at >= s.logStart {
				if broken != nil { // only unused space is missing
					damaged = append(damaged, broken.at)
				}
				return all, current, damaged, nil
			}
			note(at) // Close's frame stands where a flush belongs
			at = later
		case fr != nil && apply(state{}, fr):
			apply(all, fr)
			apply(current, fr)
			at = fr.end
		default:
			later, err := s.nextFrame(at)
			if err != nil {
				return nil, nil, nil, err
			}
			// Without the header, nothing says that the file ended here.
			if later != 0 || at < s.logStart || !s.unwritten(at) || headless && at >= s.size && at > s.start {
				note(at)
			} else if broken != nil {
				note(broken.at)
			} else if s.number() >= 2 {
				sure = false // among an old lap's bytes, a ruined flush looks like none
			}
			at = later
		}
	}
	return all, current, damaged, nil
}

// makeUpForSnapshot applies the other region's frames, unless the snapshot is known to
// be whole. The lap before ends in the snapshot's state.
func (s *scanner) makeUpForSnapshot(all state, located bool) error {
	whole := located
	for at := s.start; whole && at < s.logStart; {
		f, err := s.frameAt(at)
		if err != nil {
			return err
		}
		if whole = f != nil; whole {
			at = f.end
		}
	}
	for at := int64(firstRegion); !whole && s.header.version != 1 && at < s.size; at += blockSize {
		f, of, err := s.anyFrameAt(at)
		if err != nil {
			return err
		}
		// The next lap's snapshot may have begun to take its place.
		if f != nil && (of.number()+1 == s.number() || of.number() == s.number()+1) && (state{}).apply(f.payload, version) {
			all.apply(f.payload, version)
		}
	}
	return nil
}

// guessLap goes by the frames that are valid on their own terms. Those of version 1
// are all of one lap. Of version 2 it takes the newest lap, and cannot be sure that
// this was the last.
func (s *scanner) guessLap() (sure bool, _ error) {
	newest := lap{start: firstRegion, end: s.size}
	for at := int64(blockSize); at+frameHeaderSize <= s.size; at += blockSize {
		b, err := s.read(at, frameHeaderSize)
		if len(b) < frameHeaderSize {
			return false, err
		}
		if s.header.version = version; string(b[:4]) == frameMagic1 {
			s.header.version = 1
		}
		switch f, of, err := s.anyFrameAt(at); {
		case err != nil:
			return false, err
		case f != nil && s.header.version == 1:
			s.lap = lap{generation: of.generation, start: blockSize, end: s.size}
			return true, nil
		case f != nil && at >= firstRegion && of.generation > newest.generation:
			newest.generation, newest.start = of.generation, firstRegion
			if of.number()%2 == 1 { // in the second region
				newest.start = at
			}
		}
	}
	s.lap, s.header.version = newest, version
	return false, nil
}

// keepCopy copies rather than renames, so that a crash never leaves the
// directory without a journal, where it would pass for a new one.
func keepCopy(vol volume, f file) (path string, err error) {
	var name string
	for n := 1; ; n++ {
		name = fmt.Sprintf("%s.damaged-%d", fileName, n)
		taken, err := vol.open(name, false)
		if errors.Is(err, fs.ErrNotExist) {
			break
		}
		if err != nil {
			return "", fmt.Errorf("%s: %w", vol.path(name), err)
		}
		_ = taken.Close()
	}
	kept, err := vol.create(name)
	if err != nil {
		return "", err
	}
	if _, err = io.Copy(io.NewOffsetWriter(kept, 0), io.NewSectionReader(f, 0, math.MaxInt64)); err == nil {
		err = kept.sync()
	}
	if err = errors.Join(err, kept.Close()); err != nil {
		_ = vol.remove(name)
		return "", err
	}
	return vol.path(name), vol.syncDir()
}
