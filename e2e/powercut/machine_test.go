//go:build linux

package powercut

import (
	"bufio"
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

type machine struct{ qemu, kernel, initramfs, disk string }

// A report is what the guest said during one boot.
type report struct {
	found      state
	unreadable []string
	acks       []int // how many operations each writer finished
}

// boot runs the plan and cuts the power when delay has passed since the given
// number of acknowledgements.
func (m machine) boot(t *testing.T, p plan, acks int, delay time.Duration) report {
	encoded, err := json.Marshal(p)
	require.NoError(t, err)
	// Ending this context sends SIGKILL to the one qemu process.
	ctx, cut := context.WithTimeout(t.Context(), 2*time.Minute)
	cmd := exec.CommandContext(ctx, m.qemu,
		"-accel", "tcg", "-m", "256", "-nodefaults", "-nic", "none", "-display", "none", "-no-reboot",
		"-serial", "stdio", "-kernel", m.kernel, "-initrd", m.initramfs,
		"-drive", "if=virtio,format=raw,cache=writeback,file="+strings.ReplaceAll(m.disk, ",", ",,"),
		"-append", "console=ttyS0 loglevel=3 panic=-1 no_timer_check cryptomgr.notests "+planVariable+"="+hex.EncodeToString(encoded))
	// A test that is itself killed must not leave a machine running.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	cmd.Stderr = cmd.Stdout
	require.NoError(t, cmd.Start())
	defer func() {
		cut()
		_ = cmd.Wait() // always "killed"
	}()

	r := report{found: state{}, acks: make([]int, p.Writers)}
	var console strings.Builder
	due := false
	// Read to the end: lines sent just before the cut count too. A line that
	// the cut interrupted does not, and its operation is still in flight.
	for lines := bufio.NewReader(out); ; {
		line, err := lines.ReadString('\n')
		if err != nil {
			require.True(t, due, "boot %d ended or timed out before its cut:\n%s%s", p.Boot, &console, line)
			return r
		}
		verb, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
		switch verb {
		case "@found":
			key, value, _ := strings.Cut(rest, " ")
			r.found[key] = value
		case "@unreadable":
			r.unreadable = append(r.unreadable, rest)
		case "@listed":
			due = acks == 0
			if due {
				cut()
			}
		case "@ack":
			var writer, n int
			_, err := fmt.Sscan(rest, &writer, &n)
			require.NoError(t, err, "garbled line %q", line)
			require.Equal(t, r.acks[writer], n, "an acknowledgement went missing:\n%s", &console)
			r.acks[writer]++
			if acks--; acks == 0 {
				due = true
				time.AfterFunc(delay, cut)
			}
		case "@failed":
			t.Fatalf("boot %d: the store failed: %s\n%s", p.Boot, rest, &console)
		default:
			console.WriteString(line)
		}
	}
}
