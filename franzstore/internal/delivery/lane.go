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
	aside   []*job    // those that were paused when their turn came
	isFree  bool      // no job has the key, since all that wait are paused
	movedAt time.Time // when the key last went to another job
	shed    int       // of the key's jobs, apart from those aside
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
	behind := d.lanes[key]
	for behind != nil && behind.len() > 0 {
		switch j := behind.pop(); {
		case j.state != waiting:
		case j.isPaused():
			j.setAside(true)
			behind.aside = append(behind.aside, j)
		default:
			j.ownsKey, behind.isFree, behind.movedAt = true, false, time.Now()
			d.enqueue(j)
			return
		}
	}
	if behind != nil && len(behind.aside) > 0 {
		behind.isFree = true
	} else {
		delete(d.lanes, key)
	}
}

func (j *job) setAside(aside bool) {
	j.countShed(-1)
	j.isAside = aside
	j.countShed(1)
}

// countShed keeps lane.shed.
func (j *job) countShed(n int) {
	if j.isShed && !j.isAside {
		j.d.lanes[j.key].shed += n
	}
}

// yieldKey puts a paused job back at the head of its lane.
func (d *Dispatcher) yieldKey(j *job) {
	j.ownsKey = false
	d.laneOf(j.key).pushFront(j)
	d.passKeyOn(j.key)
}

// askForKey is for a job in a lane whose pause is over. All such return to the lane's head, in their order.
func (d *Dispatcher) askForKey(j *job) {
	if !j.isAside {
		return
	}
	behind := d.lanes[j.key]
	var back []*job
	behind.aside = slices.DeleteFunc(behind.aside, func(other *job) bool {
		if !other.isPaused() {
			other.setAside(false)
			back = append(back, other)
		}
		return !other.isAside
	})
	if behind.pushFront(back...); behind.isFree {
		d.passKeyOn(j.key)
	}
}
