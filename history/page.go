package history

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/core"
)

// grain says how far a page's notes have been thinned.
type grain string

const (
	asNoted grain = "noted"
	hourly  grain = "hour"
	daily   grain = "day"
	newest  grain = "base" // only each partition's newest note is left
)

// page is what a page's name tells: notes1-GRAIN-FROM-TO-RANDOM.
type page struct {
	name     string
	grain    grain
	from, to time.Time // the first and the last At
	size     int64
}

const prefix = "notes1" // with the format's version

// listPages returns the pages of notes, in the order of their ends.
func listPages(ctx context.Context, store offsetstore.HistoryStore) ([]page, error) {
	sizes, err := store.ListHistory(ctx)
	pages := make([]page, 0, len(sizes))
	for name, size := range sizes {
		parts := strings.Split(name, "-")
		if len(parts) != 5 || parts[0] != prefix {
			continue
		}
		from, fromErr := parseTime(parts[2])
		to, toErr := parseTime(parts[3])
		if fromErr == nil && toErr == nil {
			pages = append(pages, page{name, grain(parts[1]), from, to, size})
		}
	}
	slices.SortFunc(pages, func(a, b page) int { return a.to.Compare(b.to) })
	return pages, fail("list", err)
}

func writePage(ctx context.Context, store offsetstore.HistoryStore, g grain, notes []Note) error {
	var data bytes.Buffer
	zip, _ := gzip.NewWriterLevel(&data, gzip.BestSpeed) // the level is valid
	rows := csv.NewWriter(zip)
	for _, n := range notes {
		if err := n.Validate(); err != nil && n.Why != Lost {
			return fail("write", err)
		}
		_ = rows.Write(n.row()) // memory takes every write
	}
	rows.Flush()
	_ = zip.Close()
	from, to := slices.MinFunc(notes, Note.Compare).At, slices.MaxFunc(notes, Note.Compare).At
	name := fmt.Sprintf("%s-%s-%d-%d-%08x", prefix, g, max(0, from.UnixNano()), max(0, to.UnixNano()), rand.Uint32())
	return fail("write", store.WriteHistory(ctx, name, data.Bytes()))
}

// readPage returns one Lost note for a page that is damaged.
func readPage(ctx context.Context, store offsetstore.HistoryStore, p page) ([]Note, error) {
	data, err := store.ReadHistory(ctx, p.name)
	if err != nil && !errors.Is(err, offsetstore.ErrCorrupt) {
		return nil, fail("read", err)
	}
	notes, err := decode(data)
	if err != nil {
		return []Note{{Why: Lost, At: p.from, Until: p.to}}, nil
	}
	return notes, nil
}

func decode(data []byte) (notes []Note, _ error) {
	zip, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	rows := csv.NewReader(zip)
	rows.FieldsPerRecord, rows.ReuseRecord = 10, true
	for {
		row, err := rows.Read()
		if errors.Is(err, io.EOF) {
			return notes, nil // and gzip has found its checksum right
		}
		if err != nil {
			return nil, err
		}
		n, err := parseRow(row)
		if err != nil {
			return nil, err
		}
		notes = append(notes, n)
	}
}

func (n Note) row() []string {
	var offset, epoch string
	if !n.Absent {
		offset = strconv.FormatInt(n.Offset, 10)
	}
	if core.EpochAt(n.Offset, n.Epoch).Offset > 0 {
		epoch = strconv.Itoa(int(n.Epoch.Number))
	}
	return []string{
		formatTime(n.At), formatTime(n.Until), n.Why, n.Topic, strconv.Itoa(int(n.Partition)),
		offset, epoch, escape(n.TopicID), escape(n.Metadata), formatTime(n.Clock),
	}
}

func parseRow(row []string) (n Note, _ error) {
	var errs [8]error
	n.Why, n.Topic, n.Absent = row[2], row[3], row[5] == ""
	n.At, errs[0] = parseTime(row[0])
	n.Until, errs[1] = parseTime(row[1])
	n.Clock, errs[7] = parseTime(row[9])
	n.Partition, errs[2] = parseInt32(row[4])
	if !n.Absent {
		n.Offset, errs[3] = strconv.ParseInt(row[5], 10, 64)
	}
	if row[6] != "" {
		n.Epoch.Offset = n.Offset
		n.Epoch.Number, errs[4] = parseInt32(row[6])
	}
	n.TopicID, errs[5] = strconv.Unquote(`"` + row[7] + `"`)
	n.Metadata, errs[6] = strconv.Unquote(`"` + row[8] + `"`)
	if err := cmp.Or(errs[:]...); err != nil || n.Why == Lost {
		return n, err
	}
	return n, n.Validate()
}

// escape protects a CR before an LF, which a CSV reader drops.
func escape(text string) string {
	quoted := strconv.Quote(text)
	return quoted[1 : len(quoted)-1]
}

func formatTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return strconv.FormatInt(t.UnixNano(), 10)
}

func parseTime(text string) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	nanoseconds, err := strconv.ParseInt(text, 10, 64)
	return time.Unix(0, nanoseconds).UTC(), err
}

func parseInt32(text string) (int32, error) {
	n, err := strconv.ParseInt(text, 10, 32)
	return int32(n), err
}
