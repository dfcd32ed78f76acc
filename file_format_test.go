package offsetstore_test

import (
	"math"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
)

func TestFilesWrittenByHandAreRead(t *testing.T) {
	type position = offsetstore.Position
	dir := t.TempDir()
	store := open(t, dir)
	for name, c := range map[string]struct {
		text string
		want position
	}{
		"plain":              {"315\n", position{Offset: 315}},
		"zero":               {"0\n", position{}},
		"the largest":        {"9223372036854775807\n", position{Offset: math.MaxInt64}},
		"no final newline":   {"315", position{Offset: 315}},
		"UTF-8 BOM, CRLF":    {"\ufeff315\r\n", position{Offset: 315}},
		"trailing space":     {"315 \r\n", position{Offset: 315}},
		"blank lines, tabs":  {"\n\t315\u00a0\n\n\n", position{Offset: 315}},
		"CR alone":           {"315\rmetadata=\"m\"\r", position{Offset: 315, Metadata: "m"}},
		"zeros are decimal":  {"0315\n", position{Offset: 315}},
		"UTF-16LE":           {"\xff\xfe3\x001\x005\x00\r\x00\n\x00", position{Offset: 315}},
		"UTF-16BE":           {"\xfe\xff\x003\x001\x005\x00\n", position{Offset: 315}},
		"both fields":        {"315\ntopic-id=\"a-_B\"\nmetadata=\"k=v\\nnext\"\n", position{Offset: 315, TopicID: "a-_B", Metadata: "k=v\nnext"}},
		"fields typed askew": {"315\r\n Metadata = \" m \" \r\nTOPIC-ID=\"i\"", position{Offset: 315, TopicID: "i", Metadata: " m "}},
		"unknown fields":     {"315\nleader-epoch=9\nnote=\n", position{Offset: 315}},
		"exactly 64 KiB":     {"315" + strings.Repeat("\n", 64<<10-3), position{Offset: 315}},
	} {
		t.Run(name, func(t *testing.T) {
			writeFile(t, dir, "orders/0.offset", c.text)
			got, err := store.Get(t.Context(), "orders", 0)
			require.NoError(t, err)
			c.want.Topic = "orders"
			assert.Equal(t, &c.want, got)
		})
	}
}

func TestADamagedFileIsCorruptUntilSavedOver(t *testing.T) {
	dir := tempDir(t)
	store := open(t, dir)
	require.NoError(t, store.Save("orders", 1, 8))
	for name, c := range map[string]struct{ text, cause string }{
		"empty":                 {"", "empty"},
		"only white space":      {"\ufeff \r\n", "empty"},
		"zeroed":                {strings.Repeat("\x00", 16), "NUL"},
		"partly zeroed":         {"31\x00\x00", "NUL"},
		"zeroed unknown field":  {"315\nx=\x00\x00", "NUL"},
		"two numbers":           {"315\n316\n", `line 2: "316"`},
		"two numbers, CR":       {"315\r316\r", `line 2: "316"`},
		"two on a line":         {"315 316\n", "not an offset"},
		"number after a field":  {"315\nmetadata=\"m\"\n316\n", "line 3"},
		"number joined to one":  {"315\nmetadata=\"m\"316\n", "JSON string"},
		"number before a field": {"315\n316metadata=\"m\"\n", "line 2"},
		"sentinel":              {"-1001\n", "not an offset"},
		"minus zero":            {"-0\n", "not an offset"},
		"plus":                  {"+315\n", "not an offset"},
		"comma":                 {"1,200\n", "not an offset"},
		"point":                 {"1.200\n", "not an offset"},
		"underscore":            {"1_200\n", "not an offset"},
		"exponent":              {"1.2E+11\n", "not an offset"},
		"hexadecimal":           {"0x10\n", "not an offset"},
		"other digits":          {"٣١٥\n", "not an offset"},
		"quoted":                {"\"315\"\n", "not an offset"},
		"field alone":           {"metadata=\"m\"\n", "not an offset"},
		"one too large":         {"9223372036854775808\n", "too large"},
		"far too large":         {strings.Repeat("9", 40), "too large"},
		"value cut short":       {"315\nmetadata=\"cu", "JSON string"},
		"value missing":         {"315\ntopic-id=", "JSON string"},
		"key cut short":         {"315\nmetad", "not key=value"},
		"null":                  {"315\nmetadata=null\n", "JSON string"},
		"field twice":           {"315\ntopic-id=\"a\"\ntopic-id=\"b\"\n", "twice"},
		"escaped NUL":           {"315\nmetadata=\"\\u0000\"\n", "NUL"},
		"field too long":        {"315\ntopic-id=\"" + strings.Repeat("x", 129) + "\"\n", "129 bytes"},
		"Latin-1":               {"315\nmetadata=\"\xe9\"\n", "UTF-8"},
		"UTF-16 without BOM":    {"3\x001\x005\x00", "NUL"},
		"UTF-16 cut short":      {"\xff\xfe3\x001\x005", "UTF-16"},
		"UTF-16 lone surrogate": {"\xff\xfe3\x00\x00\xd8", "UTF-16"},
		"over 64 KiB":           {"315" + strings.Repeat("\n", 64<<10-2), "64 KiB"},
	} {
		t.Run(name, func(t *testing.T) {
			path := writeFile(t, dir, "orders/0.offset", c.text)
			offset, err := store.Load("orders", 0)
			assert.Nil(t, offset)
			require.ErrorIs(t, err, offsetstore.ErrCorrupt)
			assert.NotErrorIs(t, err, offsetstore.ErrInvalid)
			assert.ErrorContains(t, err, path)
			assert.ErrorContains(t, err, c.cause)

			readable, err := store.List(t.Context())
			assert.ErrorIs(t, err, offsetstore.ErrCorrupt)
			assert.Equal(t, []offsetstore.Position{{Topic: "orders", Partition: 1, Offset: 8}}, readable)

			require.NoError(t, store.Save("orders", 0, 7))
			assert.EqualValues(t, 7, load(t, store, "orders", 0))
		})
	}
}

func TestADirectoryInAFilesPlaceIsCorruptAndKept(t *testing.T) {
	dir := t.TempDir()
	writeFile(t, dir, "orders/0.offset/theirs", "x")
	store := open(t, dir)
	_, err := store.Load("orders", 0)
	assert.ErrorIs(t, err, offsetstore.ErrCorrupt)
	assert.ErrorContains(t, err, "a directory")
	assert.ErrorContains(t, store.Save("orders", 0, 1), "a directory")
	assert.Equal(t, map[string]string{"orders/0.offset/theirs": "x"}, files(t, dir))
}

func TestAHugeFileIsRefusedWithoutBeingRead(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.Truncate(writeFile(t, dir, "orders/0.offset", "1\n"), 64<<20))
	store := open(t, dir)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := store.Load("orders", 0)
	runtime.ReadMemStats(&after)
	assert.ErrorContains(t, err, "64 KiB")
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(1<<20))
}
