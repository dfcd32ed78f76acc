package journal

import (
	"maps"
	"math"
	"slices"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/core"
	"github.com/offsetstore/offsetstore/internal/valid"
)

// state is every position, in memory. It changes only by applying a payload, so
// a commit and a recovery cannot disagree.
type state map[string]*topicState

// topicState keeps partitions in a slice while their numbers are about as low as
// their count, which is the usual case, and the others in a map.
type topicState struct {
	dense  []entry
	sparse map[int32]entry
	count  int
	recent *extra // shared by the entries that have the same
}

type entry struct {
	offset int64
	extra  *extra // nil when there is no position
	epoch  int32
}

type extra struct{ topicID, metadata, progress string }

var noExtra = &extra{}

func (t *topicState) get(partition int32) entry {
	if t == nil {
		return entry{}
	}
	if int(partition) < len(t.dense) && t.dense[partition].extra != nil {
		return t.dense[partition]
	}
	return t.sparse[partition]
}

func (t *topicState) put(partition int32, e entry) {
	i := int(partition)
	if i < len(t.dense) && t.dense[i].extra != nil {
		t.dense[i] = e
		return
	}
	if i < len(t.dense) && t.sparse == nil {
		t.dense[i] = e
		t.count++
		return
	}
	if _, there := t.sparse[partition]; !there {
		t.count++
		if i >= len(t.dense) && i <= 2*t.count+16 {
			t.dense = append(t.dense, make([]entry, max(i+1, 2*len(t.dense))-len(t.dense))...)
		}
		if i < len(t.dense) {
			t.dense[i] = e
			return
		}
	}
	if t.sparse == nil {
		t.sparse = map[int32]entry{}
	}
	t.sparse[partition] = e
}

func (t *topicState) delete(partition int32) {
	if t.get(partition).extra == nil {
		return
	}
	t.count--
	delete(t.sparse, partition)
	if int(partition) < len(t.dense) {
		t.dense[partition] = entry{}
	}
}

// each visits the positions in the order of List.
func (s state) each(visit func(topic string, partition int32, e entry)) {
	for _, name := range slices.Sorted(maps.Keys(s)) {
		t := s[name]
		sparse := slices.Sorted(maps.Keys(t.sparse))
		for i, e := range t.dense {
			if len(sparse) > 0 && int(sparse[0]) == i {
				e, sparse = t.sparse[sparse[0]], sparse[1:]
			}
			if e.extra != nil {
				visit(name, int32(i), e)
			}
		}
		for _, partition := range sparse {
			visit(name, partition, t.sparse[partition])
		}
	}
}

func (s state) list() []offsetstore.Position {
	n := 0
	for _, t := range s {
		n += t.count
	}
	if n == 0 {
		return nil
	}
	positions, i := make([]offsetstore.Position, n), 0
	s.each(func(topic string, partition int32, e entry) {
		// Field by field: a slice this large starts the collector, which makes each
		// pointer written cost more, and most positions need only one.
		p := &positions[i]
		p.Topic, p.Partition, p.Offset = topic, partition, e.offset
		if e.epoch != noEpoch {
			p.Epoch = e.epochAtOffset()
		}
		if e.extra != noExtra {
			p.TopicID, p.Metadata, p.Progress = e.extra.topicID, e.extra.metadata, e.progressAtOffset()
		}
		i++
	})
	return positions
}

func (e entry) position(topic string, partition int32) offsetstore.Position {
	return offsetstore.Position{Topic: topic, Partition: partition, Offset: e.offset, TopicID: e.extra.topicID, Metadata: e.extra.metadata, Epoch: e.epochAtOffset(), Progress: e.progressAtOffset()}
}

func (e entry) progressAtOffset() offsetstore.Progress {
	return core.ProgressAt(e.offset, offsetstore.Progress{Offset: e.offset, Data: e.extra.progress})
}

func (e entry) epochAtOffset() offsetstore.Epoch {
	return core.EpochAt(e.offset, offsetstore.Epoch{Number: e.epoch, Offset: e.offset})
}

// apply reports false, having applied a part, if the payload makes no sense.
func (s state) apply(payload []byte, version uint32) bool {
	d := decoder{rest: payload}
	firstPut := uint64(tagPut)
	if version == 1 {
		firstPut = tagField
	}
	epoch, puts := int32(noEpoch), 0
	var name []byte
	var t *topicState
	var x *extra
	dropIfEmpty := func() {
		if t != nil && t.count == 0 {
			delete(s, string(name))
		}
	}
	defer dropIfEmpty()
	for len(d.rest) > 0 {
		switch tag := d.number(math.MaxInt32 + firstPut); {
		case d.bad, tag != tagTopic && t == nil:
			return false
		case tag >= firstPut:
			if offset := d.number(math.MaxInt64); !d.bad {
				t.put(int32(tag-firstPut), entry{int64(offset), x, epoch})
				puts++
			}
		case tag == tagDelete:
			if partition := d.number(math.MaxInt32); !d.bad {
				t.delete(int32(partition))
			}
		case tag == tagField:
			number := d.number(math.MaxUint64)
			switch value := (decoder{rest: d.bytes()}); number {
			case fieldProgress:
				x = &extra{x.topicID, x.metadata, string(value.rest)}
				d.bad = d.bad || valid.Progress(x.progress) != nil
			case fieldEpoch:
				if epoch = noEpoch; len(value.rest) > 0 {
					epoch = int32(value.number(math.MaxInt32))
				}
				d.bad = d.bad || value.bad
			}
		case tag == tagExtra:
			if id, metadata := d.bytes(), d.bytes(); t.recent.topicID != string(id) || t.recent.metadata != string(metadata) || t.recent.progress != x.progress {
				t.recent = &extra{string(id), string(metadata), x.progress}
				if valid.Value(0, t.recent.topicID, t.recent.metadata) != nil {
					return false
				}
			}
			x = t.recent
		default:
			dropIfEmpty()
			// Topics tend to be of one size, and growing to it costs more than filling it.
			like := min(puts, len(d.rest)/2)
			puts = 0
			name, x, epoch = d.bytes(), noExtra, noEpoch
			if t = s[string(name)]; t == nil {
				if valid.Topic(string(name)) != nil {
					return false
				}
				t = &topicState{recent: noExtra, dense: make([]entry, like)}
				s[string(name)] = t
			}
		}
	}
	return !d.bad
}
