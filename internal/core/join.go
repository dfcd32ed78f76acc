package core

import (
	"errors"
	"fmt"
	"slices"
)

const maxShown = 20

// Join is [errors.Join], except that a lone error is returned as it is, and that
// the message stays short enough for a log when thousands of partitions fail.
// It may change errs.
func Join(errs []error) error {
	switch errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil }); {
	case len(errs) == 1:
		return errs[0]
	case len(errs) > maxShown:
		return &many{errs}
	}
	return errors.Join(errs...)
}

type many struct{ errs []error }

func (m *many) Error() string {
	return fmt.Sprintf("%v\nand %d more", errors.Join(m.errs[:maxShown]...), len(m.errs)-maxShown)
}

func (m *many) Unwrap() []error { return m.errs }
