package report

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/cluster"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/output"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/part"
)

// Check shows the rows, and fails if a consumer is over a limit or could not resume.
func (d *Describer) Check(ctx context.Context, maxLag int64, maxAge time.Duration) error {
	rows, err := d.rows(ctx)
	if err != nil {
		return err
	}
	faults := d.unmatched(rows)
	for _, r := range rows {
		switch {
		case r.warning != nil:
			faults = append(faults, fmt.Sprintf("%s: %s: %v", r.name(), *r.Status, r.warning))
		case r.isMissing():
			faults = append(faults, fmt.Sprintf("%s: missing: nothing is stored, and the log holds %d offsets", r.name(), *r.Lag))
		case *r.Status != cluster.OK:
			faults = append(faults, fmt.Sprintf("%s: %s, at offset %d", r.name(), *r.Status, *r.Offset))
		case *r.Lag > maxLag:
			faults = append(faults, fmt.Sprintf("%s: lag %d is over %d", r.name(), *r.Lag, maxLag))
		case d.Age && r.duration() > maxAge:
			faults = append(faults, fmt.Sprintf("%s: age %v is over %v", r.name(), r.duration(), maxAge))
		}
	}
	if err = d.write(rows); len(faults) > 0 {
		return errors.New("the check has failed:" + output.List(faults))
	}
	return err
}

// unmatched names what was asked for and has no position, which is often a typo.
func (d *Describer) unmatched(rows []Row) (faults []string) {
	if !slices.ContainsFunc(rows, func(r Row) bool { return !r.isMissing() }) {
		faults = append(faults, "nothing is stored in "+d.where)
	}
	shown := map[part.Key]bool{}
	for _, r := range rows {
		shown[r.key()], shown[part.In(r.Topic, cluster.WholeTopic)] = true, true
	}
	faults = append(faults, d.Scope.Unmatched(part.Keys(shown), d.where)...)
	for _, k := range d.Scope.Named() {
		if !shown[k] && shown[part.In(k.Topic, cluster.WholeTopic)] {
			faults = append(faults, fmt.Sprintf("--topic %s matches no position in %s", k, d.where))
		}
	}
	return faults
}
