package progress

import "sort"

// Range is the offsets from First up to, and without, Next.
type Range struct{ First, Next int64 }

// Set is ranges in order, of which none is empty or touches another. Only Append changes one in place.
type Set []Range

// End returns the offset after the highest, or 0.
func (s Set) End() int64 {
	if len(s) == 0 {
		return 0
	}
	return s[len(s)-1].Next
}

// Append takes a range that starts no lower than the last.
func (s Set) Append(r Range) Set {
	switch {
	case r.Next <= r.First:
	case len(s) > 0 && r.First <= s.End():
		s[len(s)-1].Next = max(s.End(), r.Next)
	default:
		s = append(s, r)
	}
	return s
}

// from returns the ranges that end above offset.
func (s Set) from(offset int64) Set {
	return s[sort.Search(len(s), func(i int) bool { return s[i].Next > offset }):]
}

// Pass returns the first offset from this one on that is not in the set.
func (s Set) Pass(offset int64) int64 {
	if s = s.from(offset); len(s) > 0 && s[0].First <= offset {
		return s[0].Next
	}
	return offset
}

// Within returns the part from first up to, and without, next.
func (s Set) Within(first, next int64) (part Set) {
	for _, r := range s.from(first) {
		part = part.Append(Range{max(r.First, first), min(r.Next, next)})
	}
	return part
}

// Union returns what is in either.
func (s Set) Union(other Set) (both Set) {
	for len(s)+len(other) > 0 {
		if len(s) == 0 || len(other) > 0 && other[0].First < s[0].First {
			s, other = other, s
		}
		both, s = both.Append(s[0]), s[1:]
	}
	return both
}

// Count returns the number of offsets.
func (s Set) Count() (n int64) {
	for _, r := range s {
		n += r.Next - r.First
	}
	return n
}

// CostFrom bounds the bytes that the ranges from an offset on take in a body of runs.
func (s Set) CostFrom(offset int64) (cost int) {
	for _, r := range s.from(offset) {
		cost, offset = cost+Cost(r.Next-r.First, max(0, r.First-offset)), r.Next
	}
	return cost
}
