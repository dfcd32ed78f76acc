//go:build unix

package posfile

import (
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAPipeInADirectoryIsPassedOver(t *testing.T) {
	dir := files{"orders-0.offset": "42"}.write(t)
	require.NoError(t, syscall.Mkfifo(filepath.Join(dir, "\x1b-1.offset"), 0o600))
	file, err := Read(dir, nil, Options{})
	require.NoError(t, err)
	assert.Equal(t, clean[1:], file.Positions)
	assert.Equal(t, []string{"passed over " + dir + `/\x1b-1.offset, which is not a regular file named as an offset or checkpoint file`}, file.Notes)
}
