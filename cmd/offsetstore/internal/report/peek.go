package report

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/cluster"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/output"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/part"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/stores"
)

// Peek shows records, and stores nothing.
type Peek struct {
	Console *output.Console
	Broker  *cluster.Broker
	Scope   part.Scope
	Stored  stores.Contents
	Offset  *int64 // in place of the stored positions
	Count   int64  // for each partition
	Format  string

	faults []string
}

// Run shows what it can, and then fails if a partition could not be read.
func (p *Peek) Run(ctx context.Context) error {
	logs, err := p.Broker.Logs(ctx, p.Scope.Topics(), p.Stored.Positions)
	if err != nil {
		return err
	}
	keys := p.Scope.Named()
	for _, topic := range p.Scope.Topics() {
		if err := logs.MustHave(topic); err != nil {
			return err
		}
		if err := logs.Trouble(part.In(topic, cluster.WholeTopic)); err != nil && p.Scope[topic] == nil {
			p.faults = append(p.faults, err.Error())
		} else if p.Scope[topic] == nil {
			keys = append(keys, logs.Partitions(topic)...)
		}
	}
	if records := p.records(ctx, part.Sorted(keys), logs); p.Format == "json" {
		err = writeRecordsJSON(p.Console.Out, records)
	} else if table := recordsTable(records); len(table) > 1 {
		err = p.Console.Table(table)
	}
	if err = cmp.Or(err, ctx.Err()); err == nil && len(p.faults) > 0 {
		return errors.New("not all could be shown:" + output.List(p.faults))
	}
	return err
}

func (p *Peek) records(ctx context.Context, keys []part.Key, logs cluster.Logs) iter.Seq[*kgo.Record] {
	return func(yield func(*kgo.Record) bool) {
		var empty []string
		for _, k := range keys {
			from, found, err := p.start(k, logs)
			shown := int64(0)
			if err == nil && found {
				finished, _ := checkpoint.FinishedAhead(p.Stored.Positions[k]) // start has refused damage
				for r, failure := range p.Broker.Records(ctx, k, part.NextUnfinished(finished, from), logs[k]) {
					if failure == nil && part.NextUnfinished(finished, r.Offset) > r.Offset {
						continue
					}
					if err = failure; err == nil && !yield(r) {
						return
					}
					if shown++; shown == p.Count {
						break
					}
				}
			}
			switch log := logs[k]; {
			case err != nil:
				p.faults = append(p.faults, err.Error())
			case !found:
				empty = append(empty, fmt.Sprintf("%s has nothing stored; --offset %d shows the log's start", k, log.Start))
			case shown < p.Count && log.StableEnd < log.End:
				empty = append(empty, fmt.Sprintf("%s has a transaction open at offset %d, and a consumer waits there", k, log.StableEnd))
			case shown == 0:
				empty = append(empty, fmt.Sprintf("%s has no record from offset %d on", k, from))
			}
		}
		if len(empty) > 0 {
			p.Console.Say("Nothing more to show:%s", output.List(empty))
		}
	}
}

// start returns the offset to read from, if there is one.
func (p *Peek) start(k part.Key, logs cluster.Logs) (offset int64, found bool, _ error) {
	at, found := p.Stored.Positions[k]
	if p.Offset != nil {
		at, found = offsetstore.Position{Topic: k.Topic, Partition: k.Partition, Offset: *p.Offset}, true
	}
	cut, isCut := logs.Cut(at)
	switch log := logs[k]; {
	case logs.Trouble(k) != nil:
		return 0, false, logs.Trouble(k)
	case logs.IsGone(k):
		return 0, false, cluster.NoSuchPartition(k)
	case p.Stored.Damaged[k] != nil:
		return 0, false, p.Stored.Damaged[k]
	case !found:
	case logs.Status(at) == cluster.Recreated:
		return 0, false, cluster.EarlierTopic(k, fmt.Sprintf("--offset %d shows the new one's start", log.Start))
	case isCut:
		return 0, false, fmt.Errorf("%s: the log was cut below offset %d; --offset %d shows what follows the cut", k, at.Offset, cut)
	case logs.Status(at) == cluster.OutOfRange:
		return 0, false, fmt.Errorf("%s: offset %d is out of range; the log starts at %d and ends at %d", k, at.Offset, log.Start, log.End)
	}
	return at.Offset, found, nil
}
