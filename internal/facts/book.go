package facts

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/core"
)

const (
	prefix = core.FactsPrefix + "1-" // with the format's version

	// maxPages is how many a start may have to read. More are merged.
	maxPages = 32
)

// page is stored as gzipped JSON, under the name facts1-TIME-RANDOM. One with a Group has
// nothing else.
type page struct {
	Group  string `json:"group,omitempty"`
	Starts Starts `json:"starts,omitempty"`
	Marks  []Mark `json:"marks,omitempty"`
}

func (p page) isEmpty() bool { return len(p.Starts) == 0 && len(p.Marks) == 0 }

// Book is a store's facts, as far as they have been read or added. It is safe for
// concurrent use, except that Write must not run twice at once.
type Book struct {
	store   offsetstore.HistoryStore
	damaged func(error) // is told of a page that is passed over

	mu        sync.Mutex
	pages     map[string]page
	unwritten page
	marks     map[Mark]bool
}

// NewBook makes no call of the store.
func NewBook(store offsetstore.HistoryStore, damaged func(error)) *Book {
	return &Book{store: store, damaged: damaged, pages: map[string]page{}, marks: map[Mark]bool{}}
}

// Read takes in the pages that it has not seen.
func (b *Book) Read(ctx context.Context) error {
	b.mu.Lock()
	known := maps.Clone(b.pages)
	b.mu.Unlock()
	listed, err := b.store.ListHistory(ctx)
	if err != nil {
		return err
	}
	for name := range listed {
		if _, seen := known[name]; seen || !strings.HasPrefix(name, prefix) {
			continue
		}
		p, err := b.readPage(ctx, name)
		if errors.Is(err, fs.ErrNotExist) {
			return b.Read(ctx) // it has been merged into one that the list lacks
		} else if err != nil {
			return err
		}
		b.learn(name, p)
	}
	for name, p := range known {
		if _, found := listed[name]; !found && p.Group != "" { // only a claim is ever taken back
			b.forget(name)
		}
	}
	return nil
}

func (b *Book) readPage(ctx context.Context, name string) (p page, _ error) {
	data, err := b.store.ReadHistory(ctx, name)
	if err != nil && !errors.Is(err, offsetstore.ErrCorrupt) {
		return p, err
	}
	zip, err := gzip.NewReader(bytes.NewReader(data))
	if err == nil {
		data, err = io.ReadAll(zip) // to its end, where the checksum is
	}
	if err == nil {
		err = json.Unmarshal(data, &p)
	}
	if err != nil {
		b.damaged(fmt.Errorf("page %s is damaged: %w", name, err))
		return page{}, nil
	}
	return p, nil
}

func (b *Book) writePage(ctx context.Context, p page) (name string, _ error) {
	var data bytes.Buffer
	zip := gzip.NewWriter(&data)
	if err := errors.Join(json.NewEncoder(zip).Encode(p), zip.Close()); err != nil {
		return "", err
	}
	name = fmt.Sprintf("%s%019d-%08x", prefix, max(0, time.Now().UnixNano()), rand.Uint32())
	if err := b.store.WriteHistory(ctx, name, data.Bytes()); err != nil {
		return "", err
	}
	b.learn(name, p)
	return name, nil
}

func (b *Book) learn(name string, p page) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.pages[name] = p
	for _, m := range p.Marks {
		b.marks[m] = true
	}
}

func (b *Book) forget(name string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.pages, name)
}

// Has reports whether a mark is known.
func (b *Book) Has(m Mark) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.marks[m]
}

// HasMarks reports whether the store is known to have held any position.
func (b *Book) HasMarks() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.marks) > 0
}

// Starts returns those that are stored.
func (b *Book) Starts() (starts Starts) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, p := range b.pages {
		starts = starts.with(p.Starts)
	}
	return starts
}

// Mark adds a mark for the next Write, and reports whether it is news.
func (b *Book) Mark(m Mark) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.marks[m] {
		return false
	}
	b.marks[m], b.unwritten.Marks = true, append(b.unwritten.Marks, m)
	return true
}

// AddStart adds a start for the next Write.
func (b *Book) AddStart(s Start) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.unwritten.Starts = append(b.unwritten.Starts, s)
}

// Write stores what was added. Once there are many pages it takes them in, and then
// removes them, so a crash or a rival can only leave a fact twice.
func (b *Book) Write(ctx context.Context) error {
	b.mu.Lock()
	added := b.unwritten
	p, merged := page{Starts: slices.Clone(added.Starts), Marks: added.Marks}, []string(nil)
	if len(b.pages) >= maxPages {
		p.Marks = slices.Collect(maps.Keys(b.marks))
		for _, name := range slices.Sorted(maps.Keys(b.pages)) {
			if old := b.pages[name]; !old.isEmpty() {
				p.Starts, merged = p.Starts.with(old.Starts), append(merged, name)
			}
		}
	}
	b.mu.Unlock()
	if added.isEmpty() {
		return nil
	}
	if _, err := b.writePage(ctx, p); err != nil {
		return err
	}
	b.mu.Lock()
	b.unwritten = page{Starts: b.unwritten.Starts[len(added.Starts):], Marks: b.unwritten.Marks[len(added.Marks):]}
	b.mu.Unlock()
	for _, name := range merged {
		if b.store.WriteHistory(ctx, name, nil) == nil { // or else the next merge has it again
			b.forget(name)
		}
	}
	return nil
}

// Group returns the store's Kafka group, or "".
func (b *Book) Group() string { return cmp.Or(b.groups()...) }

// groups returns the earliest first.
func (b *Book) groups() (groups []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(b.pages)) {
		if group := b.pages[name].Group; group != "" {
			groups = append(groups, group)
		}
	}
	return groups
}

// ClaimFor gives the store to a group, unless it has one. Of two groups that try at
// once, at least one sees the other's page afterwards, and takes its own back.
func (b *Book) ClaimFor(ctx context.Context, group string) error {
	for pause := (core.Backoff{}); b.Group() == ""; {
		name, err := b.writePage(ctx, page{Group: group})
		if err == nil {
			err = b.Read(ctx)
		}
		if err != nil || !slices.ContainsFunc(b.groups(), func(other string) bool { return other != group }) {
			return err
		}
		if err := b.store.WriteHistory(ctx, name, nil); err != nil {
			return err
		}
		pause.Sleep(ctx)
		if err := cmp.Or(ctx.Err(), b.Read(ctx)); err != nil {
			return err
		}
	}
	return nil
}
