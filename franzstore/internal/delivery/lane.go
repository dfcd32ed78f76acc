package delivery

import (
	"slices"
	"time"
)

// A key belongs to one job at a time, of whichever partition. The jobs of one partition get it in
// their order. Those of a paused partition let the others pass, or its pause would be theirs too.
//
// All of this file needs d.mu.

// lane is the jobs that wait for a key.
type lane struct {
	queue[job]
	isFree  bool      // no job has the key, since all that wait are paused
	movedAt time.Time // when the key last went to another job
	shed    int       // of the key's jobs
}

// takeKey gives a new job its key, or puts it in the lane.
func (d *Dispatcher) takeKey(j *job) {
	switch behind, isKnown := d.lanes[j.key]; {
	case !isKnown:
		j.ownsKey, d.lanes[j.key] = true, nil // most keys never need a lane
	case behind != nil && behind.isFree:
		j.ownsKey, behind.isFree = true, false
	default:
		d.laneOf(j.key).push(j)
	}
}

func (d *Dispatcher) laneOf(key uint64) *lane {
	behind := d.lanes[key]
	if behind == nil {
		behind = &lane{movedAt: time.Now()}
		d.lanes[key] = behind
	}
	return behind
}

// passKeyOn has the next job of a lane queue for a worker like any other, so that the keys get on evenly.
func (d *Dispatcher) passKeyOn(key uint64) {
	for behind := d.lanes[key]; behind != nil && behind.len() > 0; {
		next := slices.IndexFunc(behind.all(), func(j *job) bool { return j.state != waiting || !j.isPaused() })
		if behind.isFree = next < 0; behind.isFree {
			return
		}
		if j := behind.popAt(next); j.state == waiting {
			j.ownsKey, behind.movedAt = true, time.Now()
			d.enqueue(j)
			return
		}
	}
	delete(d.lanes, key)
}

// yieldKey puts a paused job back at the head of its lane.
func (d *Dispatcher) yieldKey(j *job) {
	j.ownsKey = false
	d.laneOf(j.key).pushFront(j)
	d.passKeyOn(j.key)
}

// askForKey is for a job in a lane whose pause is over.
func (d *Dispatcher) askForKey(j *job) {
	if d.lanes[j.key].isFree {
		d.passKeyOn(j.key)
	}
}
