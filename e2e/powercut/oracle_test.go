//go:build linux

package powercut

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

type faultKind string

const (
	lost       faultKind = "lost"       // neither the acknowledged value nor the one in flight
	unreadable faultKind = "unreadable" // the store reported an error
	split      faultKind = "split"      // part of a batch survived
)

// A promise is what a store owed at the moment of a cut.
type promise struct {
	acked    state
	inFlight []state // at most one operation for each writer
}

// broken describes the ways in which found falls short of the promise.
func (p promise) broken(found state, atomicBatches bool) map[faultKind][]string {
	faults := map[faultKind][]string{}
	landed := map[string]bool{}
	for _, op := range p.inFlight {
		n := 0
		for key, value := range op {
			if found[key] == value {
				landed[key] = true
				n++
			}
		}
		if atomicBatches && n > 0 && n < len(op) {
			faults[split] = append(faults[split], fmt.Sprintf("%d of a batch's %d positions survived", n, len(op)))
		}
	}
	all := state{}
	maps.Copy(all, p.acked)
	maps.Copy(all, found)
	for _, key := range slices.Sorted(maps.Keys(all)) {
		if found[key] != p.acked[key] && !landed[key] {
			faults[lost] = append(faults[lost], fmt.Sprintf("%s: acknowledged %q, found %q", key, p.acked[key], found[key]))
		}
	}
	return faults
}

func TestOnlyAcknowledgedOrInFlightValuesPass(t *testing.T) {
	p := promise{
		acked:    state{"a": "1", "b": "1", "idle": "1", "deleted": ""},
		inFlight: []state{{"a": "2", "b": "2"}},
	}
	for _, c := range []struct {
		name   string
		found  state
		atomic bool
		want   []faultKind
	}{
		{"batch absent", state{"a": "1", "b": "1", "idle": "1"}, true, nil},
		{"batch whole", state{"a": "2", "b": "2", "idle": "1"}, true, nil},
		{"split allowed", state{"a": "2", "b": "1", "idle": "1"}, false, nil},
		{"split forbidden", state{"a": "2", "b": "1", "idle": "1"}, true, []faultKind{split}},
		{"older value", state{"a": "0", "b": "1", "idle": "1"}, false, []faultKind{lost}},
		{"value never written", state{"a": "3", "b": "1", "idle": "1"}, false, []faultKind{lost}},
		{"partition gone", state{"a": "1", "b": "1"}, false, []faultKind{lost}},
		{"partition never written", state{"a": "1", "b": "1", "idle": "1", "c": "1"}, false, []faultKind{lost}},
		{"delete undone", state{"a": "1", "b": "1", "idle": "1", "deleted": "1"}, false, []faultKind{lost}},
	} {
		assert.Equal(t, c.want, slices.Sorted(maps.Keys(p.broken(c.found, c.atomic))), c.name)
	}
}
