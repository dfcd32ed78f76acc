package storetest_test

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/valid"
)

type key struct {
	topic     string
	partition int32
}

// storage is what outlives a fake.
type storage struct {
	sync.Mutex
	positions map[key]*offsetstore.Position
	tokens    map[key]int64
}

// fake is a Store and a Claimer that is correct but for the one fault named.
type fake struct {
	*storage
	fault  string
	fences bool
	closed bool
}

// These hide the methods that a fake should not offer.
type (
	bareOnly  struct{ offsetstore.OffsetStore }
	storeOnly struct{ offsetstore.Store }
)

func fakes(kind, fault string) func(string) (offsetstore.OffsetStore, error) {
	disks := map[string]*storage{}
	return func(dir string) (offsetstore.OffsetStore, error) {
		if disks[dir] == nil || fault == "forgets-on-reopen" {
			disks[dir] = &storage{positions: map[key]*offsetstore.Position{}, tokens: map[key]int64{}}
		}
		if fault == "forgets-tokens" {
			clear(disks[dir].tokens)
		}
		f := &fake{storage: disks[dir], fault: fault, fences: kind == "claimer" || kind == "transactor"}
		switch kind {
		case "bare":
			return bareOnly{f}, nil
		case "store":
			return storeOnly{f}, nil
		case "transactor":
			return &fakeTransactor{fake: f}, nil
		}
		return f, nil
	}
}

func (f *fake) key(topic string, partition int32) key {
	switch f.fault {
	case "mixes-partitions":
		partition = 0
	case "mixes-topics":
		topic = ""
	case "concatenates-key":
		return key{topic: fmt.Sprint(topic, partition)}
	case "ignores-case":
		topic = strings.ToLower(topic)
	case "16-bit-partition":
		partition &= 0xffff
	}
	return key{topic, partition}
}

func (f *fake) check(ctx context.Context, ps ...offsetstore.Position) error {
	if f.closed && f.fault != "works-when-closed" {
		return offsetstore.ErrClosed
	}
	if ctx.Err() != nil && f.fault != "ignores-context" {
		return ctx.Err()
	}
	for _, p := range ps {
		err := cmp.Or(valid.Key(p.Topic, p.Partition), valid.Value(p.Offset, p.TopicID, p.Metadata))
		if err != nil && f.fault != "no-validation" {
			return &offsetstore.Error{Op: "check", Topic: p.Topic, Partition: p.Partition, Err: err}
		}
	}
	return nil
}

func (f *fake) read(k key) *offsetstore.Position {
	p := f.positions[k]
	if p == nil && f.fault == "absent-is-zero" {
		return &offsetstore.Position{}
	}
	if p == nil || f.fault == "aliases" {
		return p
	}
	if p.Offset == 0 && f.fault == "zero-is-absent" {
		return nil
	}
	clone := *p
	return &clone
}

func (f *fake) Load(topic string, partition int32) (*int64, error) {
	p, err := f.Get(context.Background(), topic, partition)
	if p == nil {
		return nil, err
	}
	return &p.Offset, nil
}

func (f *fake) Save(topic string, partition int32, offset int64) error {
	return f.Commit(context.Background(), offsetstore.Position{Topic: topic, Partition: partition, Offset: offset})
}

func (f *fake) Get(ctx context.Context, topic string, partition int32) (*offsetstore.Position, error) {
	f.Lock()
	defer f.Unlock()
	if err := f.check(ctx, offsetstore.Position{Topic: topic, Partition: partition}); err != nil {
		return nil, err
	}
	return f.read(f.key(topic, partition)), nil
}

func (f *fake) Commit(ctx context.Context, ps ...offsetstore.Position) error {
	f.Lock()
	defer f.Unlock()
	if err := f.check(ctx, ps...); err != nil {
		if f.fault == "validates-late" && len(ps) > 1 {
			_ = f.write(ps[0])
		}
		return err
	}
	if f.fault == "first-wins" {
		ps = slices.Clone(ps)
		slices.Reverse(ps)
	}
	for _, p := range ps {
		if err := f.write(p); err != nil {
			return &offsetstore.Error{Op: "commit", Topic: p.Topic, Partition: p.Partition, Err: err}
		}
	}
	return nil
}

func (f *fake) write(p offsetstore.Position) error {
	k := f.key(p.Topic, p.Partition)
	switch {
	case !f.fences, f.fault == "never-fences":
	case p.Token == 0:
		if f.fault != "save-keeps-claim" {
			f.tokens[k]++
		}
	case p.Token > f.tokens[k] && f.fault == "accepts-higher-token":
	case p.Token != f.tokens[k]:
		return offsetstore.ErrFenced
	}
	old := f.positions[k]
	switch f.fault {
	case "only-forwards":
		if old != nil && old.Offset > p.Offset {
			return nil
		}
	case "checks-token-early":
		f.pause()
	case "rewrites-everything":
		snapshot := maps.Clone(f.positions)
		f.pause()
		f.positions = snapshot
	case "float-offset":
		p.Offset = int64(float64(p.Offset))
	case "drops-metadata":
		p.Metadata = ""
	case "drops-topic-id":
		p.TopicID = ""
	case "drops-epoch":
		p.Epoch = offsetstore.Epoch{}
	case "epoch-0-is-unknown":
		if p.Epoch.Number == 0 {
			p.Epoch = offsetstore.Epoch{}
		}
	case "keeps-only-epoch-number":
		if p.Epoch != (offsetstore.Epoch{}) {
			p.Epoch.Offset = p.Offset
		}
	case "keeps-old-epoch":
		if old != nil {
			p.Epoch = cmp.Or(p.Epoch, old.Epoch)
		}
	case "drops-progress":
		p.Progress = offsetstore.Progress{}
	case "cuts-progress":
		p.Progress.Data = p.Progress.Data[:min(4096, len(p.Progress.Data))]
	case "keeps-only-progress-data":
		if p.Progress.Data != "" {
			p.Progress.Offset = p.Offset
		}
	case "keeps-old-progress":
		if old != nil {
			p.Progress = cmp.Or(p.Progress, old.Progress)
		}
	case "keeps-old-metadata":
		if old != nil {
			p.Metadata = cmp.Or(p.Metadata, old.Metadata)
		}
	}
	if f.fault != "returns-token" {
		p.Token = 0
	}
	f.positions[k] = &p
	return nil
}

// pause lets other calls in where a correct store would keep them out.
func (f *fake) pause() {
	f.Unlock()
	time.Sleep(200 * time.Microsecond)
	f.Lock()
}

func (f *fake) List(ctx context.Context) ([]offsetstore.Position, error) {
	f.Lock()
	defer f.Unlock()
	var list []offsetstore.Position
	for _, p := range f.positions {
		list = append(list, *p)
	}
	slices.SortFunc(list, func(a, b offsetstore.Position) int {
		byNumber := cmp.Compare(a.Partition, b.Partition)
		if f.fault == "sorts-as-text" {
			byNumber = cmp.Compare(fmt.Sprint(a.Partition), fmt.Sprint(b.Partition))
		}
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), byNumber)
	})
	return list, f.check(ctx)
}

func (f *fake) Delete(ctx context.Context, topic string, partition int32) error {
	f.Lock()
	defer f.Unlock()
	if err := f.check(ctx, offsetstore.Position{Topic: topic, Partition: partition}); err != nil {
		return err
	}
	k := f.key(topic, partition)
	if f.fault != "never-deletes" {
		delete(f.positions, k)
	}
	switch f.fault {
	case "delete-resets-token":
		delete(f.tokens, k)
	case "delete-keeps-claim":
	default:
		f.tokens[k]++
	}
	return nil
}

func (f *fake) Claim(ctx context.Context, topic string, partition int32) (*offsetstore.Position, int64, error) {
	f.Lock()
	defer f.Unlock()
	p := offsetstore.Position{Topic: topic, Partition: partition}
	if err := f.check(ctx, p); err != nil {
		return nil, 0, err
	}
	k := f.key(topic, partition)
	stored := f.read(k)
	if stored == nil && f.fault == "claim-stores-zero" {
		f.positions[k] = &p
	}
	if stored != nil && f.fault == "claim-drops-epoch" {
		stored.Epoch = offsetstore.Epoch{}
	}
	if f.tokens[k] == 0 || f.fault != "repeats-token" {
		f.tokens[k]++
	}
	return stored, f.tokens[k], nil
}

func (f *fake) Close() error {
	f.Lock()
	defer f.Unlock()
	f.closed = true
	return nil
}
