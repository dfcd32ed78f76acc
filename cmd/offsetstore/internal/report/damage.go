package report

import (
	"context"
	"errors"
	"fmt"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/output"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/part"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/stores"
)

// Damage prints a line for each damaged position, and fails if there is one.
func Damage(ctx context.Context, console *output.Console, s stores.Store, line func(*offsetstore.Error) string, advice string) error {
	stored, err := s.Read(ctx, nil)
	for _, k := range part.Keys(stored.Damaged) {
		fmt.Fprintln(console.Out, output.Printable(line(stored.Damaged[k])))
	}
	count := output.Plural(len(stored.Keys()), "position")
	if len(stored.Damaged) > 0 {
		return errors.Join(err, fmt.Errorf("%d of %s cannot be read; %s", len(stored.Damaged), count, advice))
	}
	if err == nil {
		console.Say("No damage in %s: %s.", s.Location, count)
	}
	return err
}
