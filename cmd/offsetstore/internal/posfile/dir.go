package posfile

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/offsetstore/offsetstore"
)

// readDir reads the offset and checkpoint files directly in dir.
func (r *reader) readDir(dir *os.File) error {
	names, err := dir.Readdirnames(0)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(names, isPositionFile) {
		return errors.New("there are no *.offset or checkpoint files directly in this directory; if it is a store, use copy")
	}
	grouped := slices.ContainsFunc(names, func(name string) bool {
		return isOffsetFile(name) && slices.ContainsFunc(readings(name), r.isOfGroup)
	})
	for _, name := range slices.Sorted(slices.Values(names)) {
		r.name = filepath.Join(dir.Name(), name)
		if info, err := os.Stat(r.name); !isPositionFile(name) || err == nil && !info.Mode().IsRegular() {
			r.note("passed over %s, which is not a regular file named as an offset or checkpoint file", r.name)
		} else if err := r.readDirEntry(grouped); err != nil {
			return err
		}
	}
	r.name = dir.Name()
	return nil
}

func isOffsetFile(name string) bool { return strings.EqualFold(filepath.Ext(name), ".offset") }

func isPositionFile(name string) bool {
	return isOffsetFile(name) || name == ".checkpoint" || strings.HasSuffix(name, "-offset-checkpoint")
}

func (r *reader) readDirEntry(grouped bool) error {
	// The name may have become a pipe's by now, and opening that would wait.
	f, err := os.OpenFile(r.name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	if isOffsetFile(r.name) {
		return r.readOffsetFile(f, grouped)
	}
	text, err := r.readText(f)
	if err != nil {
		return err
	}
	return r.readCheckpoint(text)
}

// readOffsetFile reads one of librdkafka's or booblik's files. grouped says
// that some file beside it is named for Options.Group.
func (r *reader) readOffsetFile(in io.Reader, grouped bool) error {
	r.file.Format = "librdkafka or booblik offset files"
	rec, err := r.chooseReading(readings(filepath.Base(r.name)), grouped)
	if err != nil {
		return err
	}
	data, err := r.readBytes(in)
	if err == nil && trim(string(data)) != "" {
		var p offsetstore.Position
		p, err = offsetstore.ParseOffsetFile(data)
		rec[colOffset] = strconv.FormatInt(p.Offset, 10)
	}
	if err != nil {
		return err
	}
	return r.add(rec, 0)
}

// ParsePartition reads the number in a file's name, which has one spelling only.
func ParsePartition(number string) (int32, bool) {
	n, err := strconv.ParseInt(number, 10, 32)
	return int32(n), err == nil && n >= 0 && strconv.FormatInt(n, 10) == number
}

// groupEscapes undoes what librdkafka does to a group in a file's name.
var groupEscapes = strings.NewReplacer("%2F", "/", "%3A", ":", "%5C", `\`)

// readings returns every way to take a name for <topic>-<partition>[-<group>].
// The one without a group, if there is one, is last.
func readings(name string) (all []record) {
	stem := strings.TrimSuffix(name, filepath.Ext(name))
	for i := 1; i < len(stem); i++ {
		number, group, hasGroup := strings.Cut(stem[i+1:], "-")
		if _, ok := ParsePartition(number); ok && stem[i] == '-' && hasGroup == (group != "") {
			all = append(all, record{colTopic: stem[:i], colPartition: number, colGroup: groupEscapes.Replace(group), colOffset: unknown})
		}
	}
	return all
}

func (r *reader) isOfGroup(rec record) bool {
	return r.opts.Group != "" && rec[colGroup] == r.opts.Group
}

func (r *reader) chooseReading(all []record, grouped bool) (record, error) {
	if len(all) == 0 {
		return nil, errors.New("the name is not <topic>-<partition>.offset or <topic>-<partition>-<group>.offset; to read a store, use copy")
	}
	first, last := all[0], all[len(all)-1]
	switch i := slices.IndexFunc(all, r.isOfGroup); {
	case i >= 0 || len(all) == 1:
		return all[max(i, 0)], nil
	case r.opts.Group == "":
		return nil, fmt.Errorf("the name is ambiguous: %s, or %s; give --group", first.describe(), last.describe())
	case grouped || last[colGroup] != "":
		// Beside orders-0-app-1, orders-0-app-2 is another group's file and
		// not partition 2 of a topic orders-0-app.
		r.note("passed over %s, taken for %s", r.name, first.describe())
		return first, nil
	}
	r.note("took %s for %s, since no file is named for group %.80q", r.name, last.describe(), r.opts.Group)
	return last, nil
}

func (rec record) describe() string {
	s := fmt.Sprintf("topic %q partition %s", rec[colTopic], rec[colPartition])
	if rec[colGroup] != "" {
		s += fmt.Sprintf(" of group %q", rec[colGroup])
	}
	return s
}
