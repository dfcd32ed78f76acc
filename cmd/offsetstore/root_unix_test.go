//go:build unix

package main_test

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRootLeavesOnlyWhatTheOwnerCanUse(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("this test needs root")
	}
	const owner, group = 65534, 65533
	for name, above := range map[string]fs.FileMode{"a plain path": 0o755, "a volume that its owner sees under another path": 0o700} {
		for _, store := range []string{"volume", "volume/new/deep", "journal:volume", "sqlite:volume/db"} {
			t.Run(name+"/"+store, func(t *testing.T) {
				home := t.TempDir()
				volume := filepath.Join(home, "volume")
				require.NoError(t, os.Chmod(filepath.Dir(home), above))
				require.NoError(t, os.Mkdir(volume, 0o750))
				require.NoError(t, os.Chown(volume, owner, group))
				require.NoError(t, os.WriteFile(filepath.Join(home, "roots.csv"), []byte("orders,1,7\n"), 0o600))
				for _, args := range []string{"set orders 0 5", "import roots.csv --execute", "undo --execute", "describe"} {
					cmd := exec.Command("sh", "-c", `umask 777; "$0" --store "$1" --group g `+args, filepath.Join(binDir, "offsetstore"), store)
					cmd.Dir = home
					out, err := cmd.CombinedOutput()
					require.NoError(t, err, "%s", out)
					require.NotContains(t, string(out), "warning")
				}
				require.NoError(t, filepath.Walk(volume, func(path string, info fs.FileInfo, err error) error {
					require.NoError(t, err)
					file := info.Sys().(*syscall.Stat_t)
					assert.Equal(t, []uint32{owner, group}, []uint32{file.Uid, file.Gid}, path)
					assert.EqualValues(t, 0o640, info.Mode()&0o647, path)
					return nil
				}))
			})
		}
	}
}
