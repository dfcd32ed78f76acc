// Package errs makes and takes apart the engine's errors.
package errs

import (
	"errors"
	"fmt"
	"slices"

	"github.com/offsetstore/offsetstore"
)

// Invalid is the error for a mistake in a call.
func Invalid(mistake string) error { return fmt.Errorf("%w: %s", offsetstore.ErrInvalid, mistake) }

// NeedsClaimer is the error for a group on a store that cannot fence.
func NeedsClaimer(group string) error {
	return Invalid(group + " needs a store that all members share and that fences old owners (an offsetstore.Claimer, such as sqlstore), " +
		"or records are skipped and repeated when partitions move; set SingleMember if the group never has a second member, " +
		"or give Consume GroupOffsets() to keep the offsets in Kafka")
}

// ErrSharing is why a member with no partition is not ready yet.
var ErrSharing = errors.New("the group is still sharing out its partitions")

// Join is [errors.Join], except that a lone error is returned as it is. It may change errs.
func Join(errs []error) error {
	errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	if len(errs) == 1 {
		return errs[0]
	}
	return errors.Join(errs...)
}

// Without returns a joined error less the parts that match target.
func Without(err, target error) error {
	joined, ok := err.(interface{ Unwrap() []error })
	switch {
	case !errors.Is(err, target):
		return err
	case !ok:
		return nil
	}
	var rest []error
	for _, err := range joined.Unwrap() {
		rest = append(rest, Without(err, target))
	}
	return Join(rest)
}
