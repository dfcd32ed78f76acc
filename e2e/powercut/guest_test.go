//go:build linux

package powercut

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/offsetstore/offsetstore"
)

// planVariable carries a plan, as JSON in hex, on the kernel's command line.
// The kernel passes it to init as an environment variable.
const planVariable = "POWERCUT_PLAN"

// TestMain lets this test binary also be the program inside the machine.
func TestMain(m *testing.M) {
	if encoded := os.Getenv(planVariable); encoded != "" {
		if err := guest(encoded); err != nil {
			say("failed %q", err)
		}
		// Exiting would panic the kernel; the host is about to cut the power.
		time.Sleep(time.Hour)
	}
	m.Run()
}

// guest reports what survived the last cut, then writes until the next.
func guest(encoded string) error {
	raw, err := hex.DecodeString(encoded)
	if err != nil {
		return err
	}
	var p plan
	if err := json.Unmarshal(raw, &p); err != nil {
		return err
	}
	i := slices.IndexFunc(subjects, func(s subject) bool { return s.name == p.Subject })
	store, err := subjects[i].open("/mnt/offsets")
	if err != nil {
		return err
	}
	positions, err := store.List(context.Background())
	if err != nil {
		say("unreadable %.300q", err)
	}
	for _, pos := range positions {
		key, value := entry(pos)
		say("found %s %s", key, value)
	}
	say("listed")

	for w := range p.Writers {
		go func() {
			for n := 0; p.Steps == 0 || n < p.Steps; n++ {
				if err := apply(store, p.operation(w, n)); err != nil {
					say("failed %q", err)
					return
				}
				say("ack %d %d", w, n)
			}
		}()
	}
	return nil
}

func apply(store offsetstore.Store, op operation) error {
	switch first := op.positions[0]; {
	case op.delete:
		return store.Delete(context.Background(), first.Topic, first.Partition)
	case len(op.positions) == 1:
		return store.Save(first.Topic, first.Partition, first.Offset)
	default:
		return store.Commit(context.Background(), op.positions...)
	}
}

var serial sync.Mutex

// say returns once the line has left the machine. A writer is therefore never
// more than one operation ahead of what the host has been told.
func say(format string, args ...any) {
	serial.Lock()
	defer serial.Unlock()
	fmt.Printf("@"+format+"\n", args...)
	for {
		// TCSBRK with a non-zero argument is tcdrain.
		err := unix.IoctlSetInt(unix.Stdout, unix.TCSBRK, 1)
		if err == nil {
			return
		}
		if !errors.Is(err, unix.EINTR) {
			panic(err)
		}
	}
}
