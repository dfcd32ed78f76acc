package posfile

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/offsetstore/offsetstore"
)

const (
	offsetSuffix  = ".offset"
	maxOffsetFile = 64 << 10
)

// ParsePartition reads the number in a file's name, which has one spelling only.
func ParsePartition(number string) (int32, bool) {
	n, err := strconv.ParseInt(number, 10, 32)
	return int32(n), err == nil && n >= 0 && strconv.FormatInt(n, 10) == number
}

// groupEscapes undoes what librdkafka does to a group in a file's name.
var groupEscapes = strings.NewReplacer("%2F", "/", "%3A", ":", "%5C", `\`)

func isOffsetFile(name string) bool { return strings.EqualFold(filepath.Ext(name), offsetSuffix) }

// readOffsetFile reads one of librdkafka's or booblik's files. grouped says
// that some file beside it is named for Options.Group.
func (r *reader) readOffsetFile(in io.Reader, name string, grouped bool) error {
	r.file.Format = "librdkafka or booblik offset files"
	e, err := r.chooseReading(readings(name), grouped)
	if err != nil {
		return err
	}
	data, err := io.ReadAll(io.LimitReader(in, maxOffsetFile+1))
	if err != nil {
		return err
	}
	if r.room -= int64(len(data)); r.room < 0 {
		return errTooLarge
	}
	if e.noOffset = len(data) <= maxOffsetFile && trim(string(data)) == ""; !e.noOffset {
		v, err := offsetstore.ParseOffsetFile(data)
		if err != nil {
			return err
		}
		e.Offset = v.Offset
	}
	return r.add(e)
}

// readings returns every way to take a name for <topic>-<partition>[-<group>].
// The one without a group, if there is one, is last.
func readings(name string) []entry {
	if !isOffsetFile(name) {
		return nil
	}
	stem := strings.TrimSuffix(name, filepath.Ext(name))
	var all []entry
	for i := 1; i < len(stem); i++ {
		if stem[i] != '-' {
			continue
		}
		number, group, hasGroup := strings.Cut(stem[i+1:], "-")
		if n, ok := ParsePartition(number); ok && hasGroup == (group != "") {
			e := entry{group: groupEscapes.Replace(group)}
			e.Topic, e.Partition = stem[:i], n
			all = append(all, e)
		}
	}
	return all
}

func (r *reader) isOfGroup(e entry) bool { return e.group != "" && e.group == r.opts.Group }

func (r *reader) chooseReading(all []entry, grouped bool) (entry, error) {
	if i := slices.IndexFunc(all, r.isOfGroup); i >= 0 {
		return all[i], nil
	}
	switch {
	case len(all) == 0:
		return entry{}, errors.New("the name is not <topic>-<partition>.offset or <topic>-<partition>-<group>.offset; to read a store, use copy")
	case len(all) == 1:
		return all[0], nil
	}
	first, last := all[0], all[len(all)-1]
	switch {
	case r.opts.Group == "":
		return entry{}, fmt.Errorf("the name is ambiguous: %s, or %s; give --group", first.describe(), last.describe())
	case grouped || last.group != "":
		// Beside orders-0-app-1, orders-0-app-2 is another group's file and
		// not partition 2 of a topic orders-0-app.
		r.note("passed over %s, taken for %s", r.name, first.describe())
		return first, nil
	}
	r.note("took %s for %s, since no file is named for group %.80q", r.name, last.describe(), r.opts.Group)
	return last, nil
}

func (e entry) describe() string {
	s := fmt.Sprintf("topic %q partition %d", e.Topic, e.Partition)
	if e.group != "" {
		s += fmt.Sprintf(" of group %q", e.group)
	}
	return s
}
