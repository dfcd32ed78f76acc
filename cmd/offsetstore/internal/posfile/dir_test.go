package posfile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type files map[string]string

func (fs files) write(t *testing.T) string {
	dir := t.TempDir()
	for name, text := range fs {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return dir
}

func TestADirectoryOfOtherToolsFiles(t *testing.T) {
	for name, c := range map[string]struct {
		files     files
		opts      Options
		want, err string
	}{
		"booblik":          {files: files{"my-topic-0.offset": "42", "b-10.OFFSET": "7", "README": "x"}, want: "b,10,7\nmy-topic,0,42\n"},
		"empty file":       {files: files{"a-0-g.offset": "42\n", "a-1-g.offset": ""}, want: "a,0,42\n"},
		"escaped group":    {files: files{"a-0-x%2Fy.offset": "1\n"}, opts: Options{Group: "x/y"}, want: "a,0,1\n"},
		"group in name":    {files: files{"a-1-2.offset": "5\n"}, opts: Options{Group: "2"}, want: "a,1,5\n"},
		"group not named":  {files: files{"a-1-2.offset": "5\n"}, opts: Options{Group: "g"}, want: "a-1,2,5\n"},
		"a sibling group":  {files: files{"a-0-app-1.offset": "1", "a-0-app-2.offset": "2"}, opts: Options{Group: "app-1"}, want: "a,0,1\n"},
		"Streams":          {files: files{".checkpoint": "0\n1\na 0 41\n", ".lock": ""}, opts: Options{From: "streams"}, want: "a,0,42\n"},
		"ambiguous name":   {files: files{"a-1-2.offset": "5\n"}, err: "a-1-2.offset: the name is ambiguous"},
		"several groups":   {files: files{"a-0-g.offset": "1", "a-1-h.offset": "1"}, err: "a-1-h.offset: there are several groups"},
		"two values":       {files: files{"a-0-g.offset": "1", "a-0.offset": "2"}, err: "a-0.offset: a partition 0 has two values: 2 here and 1 in "},
		"damage":           {files: files{"a-0.offset": "1", "a-1.offset": "4x"}, err: `a-1.offset: line 1: "4x" is not an offset`},
		"only empty files": {files: files{"a-0.offset": ""}, err: "there are no positions"},
		"a store's topic":  {files: files{"0.offset": "1"}, err: "use copy"},
		"nothing":          {err: "no *.offset or checkpoint files"},
	} {
		t.Run(name, func(t *testing.T) {
			file, err := Read(c.files.write(t), nil, c.opts)
			if c.err != "" {
				assert.ErrorContains(t, err, c.err)
				return
			}
			require.NoError(t, err)
			var got strings.Builder
			require.NoError(t, WriteCSV(&got, file.Positions))
			assert.Equal(t, c.want, got.String())
		})
	}
}

func TestOnlyStreamsGlobalCheckpointHoldsTheNextOffset(t *testing.T) {
	state := t.TempDir()
	for dir, want := range map[string]int64{"global": 41, "0_0": 42} {
		require.NoError(t, os.Rename(files{".checkpoint": "0\n1\na 0 41\n"}.write(t), filepath.Join(state, dir)))
		t.Chdir(filepath.Join(state, dir))
		for _, path := range []string{".", ".checkpoint", filepath.Join(state, dir), filepath.Join("..", dir, ".checkpoint")} {
			file, err := Read(path, nil, Options{From: "streams"})
			require.NoError(t, err)
			assert.Equal(t, want, file.Positions[0].Offset, "%s in %s", path, dir)
		}
	}
}

func TestOneOffsetFileIsReadByItsName(t *testing.T) {
	dir := files{"orders-0.offset": "42"}.write(t)
	file, err := Read(filepath.Join(dir, "orders-0.offset"), nil, Options{})
	require.NoError(t, err)
	assert.Equal(t, clean[1:], file.Positions)
}
