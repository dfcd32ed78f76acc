package journal

import (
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
	if err := healthy.refresh(); !errors.As(err, new(*damage)) {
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
	if err = l.rewrite(all, 0); err == nil {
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
	headless := broken != nil && s.logStart == 0
	if headless {
		damaged, broken = append(damaged, 0), nil
		if err := s.guessGeneration(); err != nil {
			return nil, nil, nil, err
		}
	}
	note := func(at int64) { damaged, current = append(damaged, at), state{} }
	for at := int64(blockSize); at != 0; {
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
		case fr != nil && (state{}).apply(fr.payload):
			all.apply(fr.payload)
			current.apply(fr.payload)
			at = fr.end
		default:
			later, err := s.nextFrame(at)
			if err != nil {
				return nil, nil, nil, err
			}
			// Without the header, nothing says that the file ended here.
			if later != 0 || at < s.logStart || !s.unwritten(at) || headless && at >= s.size && at > blockSize {
				note(at)
			} else if broken != nil {
				note(broken.at)
			}
			at = later
		}
	}
	return all, current, damaged, nil
}

// guessGeneration takes it from the first frame that is valid on its own terms.
func (s *scanner) guessGeneration() error {
	for at := int64(blockSize); at+frameHeaderSize <= s.size; at += blockSize {
		b, err := s.read(at, frameHeaderSize)
		if len(b) < frameHeaderSize {
			return err
		}
		s.generation = le.Uint64(b[8:])
		if f, err := s.frameAt(at); f != nil || err != nil {
			return err
		}
	}
	return nil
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
