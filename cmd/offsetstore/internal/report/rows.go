// Package report shows positions, groups, history and records. It changes nothing.
package report

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/cluster"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/output"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/part"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/stores"
)

// missing is the status of a partition with nothing stored.
const missing = "missing"

// Row is one line of describe. The JSON names are a promise to scripts.
type Row struct {
	Group     string  `json:"group,omitempty"` // with --all-groups
	Topic     string  `json:"topic"`
	Partition int32   `json:"partition"`
	Offset    *int64  `json:"offset"`
	LogStart  *int64  `json:"log_start"`
	LogEnd    *int64  `json:"log_end"`
	Lag       *int64  `json:"lag"`
	Status    *string `json:"status"`
	*age              // with --age

	stored  offsetstore.Position
	warning error
}

type age struct {
	Seconds *int64 `json:"age_seconds"`
}

func (r Row) key() part.Key { return part.In(r.Topic, r.Partition) }

func (r Row) name() string {
	if r.Group != "" {
		return fmt.Sprintf("%s of group %q", r.key(), r.Group)
	}
	return r.key().String()
}

// finishedAhead counts offsets, so gaps too. It is nil if that is not known.
func (r Row) finishedAhead() *int64 {
	ranges, err := checkpoint.FinishedAhead(r.stored)
	if err != nil || r.Offset == nil {
		return nil
	}
	var n int64
	for _, finished := range ranges {
		n += finished.Next - finished.First
	}
	return &n
}

func (r Row) isMissing() bool { return r.Status != nil && *r.Status == missing }

// Describer makes and shows the rows. Its fields are the command's flags.
type Describer struct {
	Scope                                          part.Scope
	Format                                         string
	AllGroups, Missing, Age, Verbose, KafkaColumns bool

	console *output.Console
	sources []stores.Store
	where   string // names the sources
	broker  *cluster.Broker
	hidden  []Row // the missing partitions that the last call of rows has left out
}

// Open opens the stores and the broker. job, if not "", is what cannot do without a broker.
func (d *Describer) Open(ctx context.Context, o *stores.Opener, job string) error {
	locations, err := o.Locations(ctx, d.AllGroups)
	if err != nil {
		return err
	}
	d.console, d.where = o.Console, "any group"
	for _, l := range locations {
		if err := o.NeedBroker(l, job); err != nil && job != "" {
			return err
		}
		s, err := o.OpenAt(ctx, l, stores.Reading)
		if err != nil {
			return err
		}
		if d.broker, err = o.Broker(ctx, l); err != nil {
			return err
		}
		if d.sources = append(d.sources, s); !d.AllGroups {
			d.where = l.String()
		}
	}
	return nil
}

func (d *Describer) rows(ctx context.Context) (rows []Row, _ error) {
	d.hidden = nil
	for _, s := range d.sources {
		all, known, err := d.rowsOf(ctx, s)
		if err != nil {
			return nil, err
		}
		first := len(rows)
		for _, r := range all {
			if d.AllGroups {
				r.Group = s.Group
			}
			if r.isMissing() && !d.Missing {
				d.hidden = append(d.hidden, r)
			} else {
				rows = append(rows, r)
			}
		}
		if d.Age {
			d.addAges(ctx, rows[first:], known)
		}
	}
	return rows, nil
}

func (d *Describer) rowsOf(ctx context.Context, s stores.Store) (rows []Row, known cluster.Logs, _ error) {
	// The store first: bounds taken earlier make a good offset look past the end.
	stored, err := s.Read(ctx, d.Scope)
	if err != nil {
		return nil, nil, err
	}
	keys := stored.Keys()
	if d.broker != nil {
		topics := part.Topics(keys)
		if !d.AllGroups { // or each group would miss the other groups' topics
			topics = append(topics, d.Scope.Topics()...)
		}
		if known, err = d.broker.Logs(ctx, topics, stored.Positions); err != nil {
			return nil, nil, err
		}
		for k := range known {
			if k.Partition = max(k.Partition, 0); d.Scope.Has(k) && (d.Missing || known.Trouble(k) == nil) {
				keys = append(keys, k)
			}
		}
	}
	for _, k := range part.Sorted(keys) {
		rows = append(rows, newRow(k, s, stored, known))
	}
	return rows, known, nil
}

// newRow takes nil logs if there is no broker.
func newRow(k part.Key, s stores.Store, stored stores.Contents, known cluster.Logs) Row {
	p, found := stored.Positions[k]
	r := Row{Topic: k.Topic, Partition: k.Partition, stored: p, warning: known.Trouble(k)}
	log, exists := known[k]
	if exists && r.warning == nil {
		r.LogStart, r.LogEnd = &log.Start, &log.End
	}
	if found {
		r.Offset = &p.Offset
	}
	switch damage := stored.Damaged[k]; {
	case damage != nil && (s.Kind != stores.Kafka || errors.Is(damage, offsetstore.ErrCorrupt)):
		r.Status, r.warning = new(stores.Corrupt), damage
	case damage != nil:
		r.Status, r.warning = new(cluster.Unavailable), damage
	case known == nil:
	case r.warning != nil:
		r.Status = new(cluster.Unavailable)
	case !found:
		r.Status, r.Lag = new(missing), new(log.End-log.Start)
	case !exists:
		r.Status = new(cluster.Gone)
	case known.Status(p) == cluster.Recreated:
		r.Status, r.Lag = new(cluster.Recreated), new(log.End-log.Start) // nothing of this topic has been read
	default:
		next := p.Offset
		if at, isCut := known.Cut(p); isCut {
			next = at
			r.warning = fmt.Errorf("%s: the log was cut at offset %d, below the stored offset %d; reset --topic %s --to-current resumes at the cut", k, at, p.Offset, k)
		}
		r.Status, r.Lag = new(known.Status(p)), new(max(0, log.End-max(next, log.Start)))
	}
	return r
}

// addAges reads the oldest unread record of each row that has a lag.
func (d *Describer) addAges(ctx context.Context, rows []Row, known cluster.Logs) {
	var reading sync.WaitGroup
	defer reading.Wait()
	turns := make(chan struct{}, 16) // each holds a batch of records
	for i := range rows {
		r := &rows[i]
		if r.age = new(age); r.Lag == nil {
			continue
		}
		turns <- struct{}{}
		reading.Go(func() {
			defer func() { <-turns }()
			finished, _ := checkpoint.FinishedAhead(r.stored) // a row that has a lag is not damaged
			if *r.Status != cluster.OK {
				finished = nil
			}
			switch oldest, err := d.broker.OldestFrom(ctx, r.key(), part.NextUnfinished(finished, *r.LogEnd-*r.Lag), known[r.key()]); {
			case err != nil:
				r.warning = errors.Join(r.warning, fmt.Errorf("the age is not known: %w", err))
			case oldest.IsZero():
				r.Seconds = new(int64)
			default:
				r.Seconds = new(max(0, int64(time.Since(oldest).Seconds())))
			}
		})
	}
}
