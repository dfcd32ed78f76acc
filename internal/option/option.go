// Package option lets the stores that live in a directory share their options.
package option

import (
	"fmt"

	"github.com/offsetstore/offsetstore/internal/core"
)

// Set is the options that were given.
type Set struct {
	Exclusive bool
	ReadOnly  bool
}

// Apply collects opts and checks them, and the directory name they go with.
func Apply[O ~func(*Set)](dir string, opts []O) (Set, error) {
	var set Set
	for _, opt := range opts {
		if opt != nil {
			opt(&set)
		}
	}
	switch {
	case dir == "":
		return set, fmt.Errorf("%w: the directory name is empty", core.ErrInvalid)
	case set.Exclusive && set.ReadOnly:
		return set, fmt.Errorf("%w: ReadOnly takes no lock, so it cannot be Exclusive", core.ErrInvalid)
	}
	return set, nil
}
