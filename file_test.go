package offsetstore_test

import (
	"encoding/binary"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/filetest"
)

func TestASavedOffsetIsLoadedAfterARestart(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "not", "there", "yet")
	store := filetest.Open(t, dir)
	require.NoError(t, store.Save("orders", 3, 42))
	require.NoError(t, store.Close())

	assert.Equal(t, map[string]string{"orders/3.offset": "42\n"}, filetest.Files(t, dir))
	assert.EqualValues(t, 42, filetest.Load(t, filetest.Open(t, dir), "orders", 3))
}

func TestAnAbsentFileIsNil(t *testing.T) {
	store := filetest.Open(t, t.TempDir())
	require.NoError(t, store.Save("orders", 0, 1))
	for _, topic := range []string{"orders", "never-saved"} {
		offset, err := store.Load(topic, 1)
		require.NoError(t, err)
		assert.Nil(t, offset)
	}
}

func TestTheGoldenDirectoryIsReadAndWrittenUnchanged(t *testing.T) {
	const golden = "testdata/golden-v1"
	want := []offsetstore.Position{
		{Topic: "audit.log_v2-EU", Partition: math.MaxInt32, Offset: 7, TopicID: "id", Metadata: "line one\nsay \"<é>\" \\ \x01"},
		{Topic: "orders", Partition: 0, Offset: 42},
		{Topic: "orders", Partition: 2, Offset: 0},
		{Topic: "orders", Partition: 10, Offset: math.MaxInt64, TopicID: "Xr3-0_kPQ1uVb7TzLm9aEw"},
	}
	got, err := filetest.Open(t, golden, offsetstore.ReadOnly()).List(t.Context())
	require.NoError(t, err)
	assert.Equal(t, want, got)

	dir := t.TempDir()
	require.NoError(t, filetest.Open(t, dir).Commit(t.Context(), want...))
	assert.Equal(t, filetest.Files(t, golden), filetest.Files(t, dir))
}

func TestTheGoldenEpochsAreReadAndWrittenUnchanged(t *testing.T) {
	const golden = "testdata/golden-v1-epoch"
	type epoch = offsetstore.Epoch
	want := []offsetstore.Position{
		{Topic: "orders", Partition: 0, Offset: 42, Epoch: epoch{Number: 7, Offset: 42}},
		{Topic: "orders", Partition: 1, Offset: 1, Epoch: epoch{Number: 0, Offset: 1}},
		{Topic: "orders", Partition: 2, Offset: math.MaxInt64, TopicID: "id", Metadata: "m", Epoch: epoch{Number: math.MaxInt32, Offset: math.MaxInt64}},
	}
	got, err := filetest.Open(t, golden, offsetstore.ReadOnly()).List(t.Context())
	require.NoError(t, err)
	assert.Equal(t, want, got)

	dir := t.TempDir()
	require.NoError(t, filetest.Open(t, dir).Commit(t.Context(), want...))
	assert.Equal(t, filetest.Files(t, golden), filetest.Files(t, dir))
}

func TestTheGoldenProgressIsKeptUntilTheFirstLineIsEdited(t *testing.T) {
	const golden, file = "testdata/golden-v1-progress", "orders/0.offset"
	want := offsetstore.Position{Topic: "orders", Offset: 42, Epoch: offsetstore.Epoch{Number: 7, Offset: 42}, Progress: offsetstore.Progress{Offset: 42, Data: "AQi+BwD6Dq3w////PwLmuMg7"}}
	got, err := filetest.Open(t, golden, offsetstore.ReadOnly()).Get(t.Context(), "orders", 0)
	require.NoError(t, err)
	assert.Equal(t, &want, got)

	dir := t.TempDir()
	store := filetest.Open(t, dir)
	require.NoError(t, store.Commit(t.Context(), want))
	require.Equal(t, filetest.Files(t, golden), filetest.Files(t, dir))
	text := filetest.Files(t, dir)[file]

	filetest.WriteFile(t, dir, file, "40"+text[2:])
	got, err = store.Get(t.Context(), "orders", 0)
	require.NoError(t, err)
	assert.Equal(t, &offsetstore.Position{Topic: "orders", Offset: 40}, got)

	filetest.WriteFile(t, dir, file, strings.TrimSuffix(text, "@42\"\n")+`"`)
	_, err = store.Get(t.Context(), "orders", 0)
	assert.ErrorIs(t, err, offsetstore.ErrCorrupt)
}

func TestMovingAPositionLeavesItsEpochUnknown(t *testing.T) {
	dir := t.TempDir()
	store := filetest.Open(t, dir)
	const file = "orders/0.offset"
	text := func(t *testing.T) string { return filetest.Files(t, dir)[file] }
	for name, move := range map[string]func(*testing.T, offsetstore.Position){
		"Save": func(t *testing.T, _ offsetstore.Position) {
			require.NoError(t, store.Save("orders", 0, 42))
			assert.Equal(t, "42\n", text(t))
		},
		"Get, then Commit": func(t *testing.T, p offsetstore.Position) {
			p.Offset = 42
			require.NoError(t, store.Commit(t.Context(), p))
			assert.Equal(t, "42\n", text(t))
		},
		"echo": func(t *testing.T, _ offsetstore.Position) { filetest.WriteFile(t, dir, file, "42\n") },
		"an edit of the first line": func(t *testing.T, _ offsetstore.Position) {
			filetest.WriteFile(t, dir, file, strings.Replace(text(t), "40", "42", 1))
		},
	} {
		t.Run(name, func(t *testing.T) {
			before := offsetstore.Position{Topic: "orders", Offset: 40, Epoch: offsetstore.Epoch{Number: 7, Offset: 40}}
			require.NoError(t, store.Commit(t.Context(), before))
			got, err := store.Get(t.Context(), "orders", 0)
			require.NoError(t, err)
			require.Equal(t, &before, got)

			move(t, *got)
			got, err = store.Get(t.Context(), "orders", 0)
			require.NoError(t, err)
			assert.Equal(t, &offsetstore.Position{Topic: "orders", Offset: 42}, got)
		})
	}
}

func TestNoTopicReachesOutsideTheDirectory(t *testing.T) {
	outer := t.TempDir()
	filetest.WriteFile(t, outer, "0.offset", "5\n")
	store := filetest.Open(t, filepath.Join(outer, "store"))
	for _, topic := range []string{"", ".", "..", "../x", "a/../..", `..\x`, "/abs", outer, "C:", "a/b", "a\x00", "a b", "@lock", "é", "．．", strings.Repeat("a", 250)} {
		_, err := store.Load(topic, 0)
		assert.ErrorIs(t, err, offsetstore.ErrInvalid, "%q", topic)
		assert.ErrorIs(t, store.Save(topic, 0, 1), offsetstore.ErrInvalid, "%q", topic)
		assert.ErrorIs(t, store.Delete(t.Context(), topic, 0), offsetstore.ErrInvalid, "%q", topic)
	}
	assert.Equal(t, map[string]string{"0.offset": "5\n"}, filetest.Files(t, outer))
}

func TestWhatIsNotOursIsLeftAlone(t *testing.T) {
	dir := t.TempDir()
	want := map[string]string{}
	for _, name := range []string{
		"README", ".DS_Store", "0.offset", "lost+found/1.offset", "System Volume Information/x", "backup/orders/0.offset",
		"orders/notes.txt", "orders/0.offset.bak", "orders/01.offset", "orders/-1.offset", "orders/.tmp/notes.txt", "orders/.tmp/deep/.0.offset1",
	} {
		filetest.WriteFile(t, dir, name, "theirs")
		want[name] = "theirs"
	}
	filetest.WriteFile(t, dir, "orders/.tmp/.0.offset8812", "left by a crash")

	store := filetest.Open(t, dir)
	assert.Equal(t, want, filetest.Files(t, dir), "only the crash's leftover is swept")
	require.NoError(t, store.Save("orders", 0, 9))
	got, err := store.List(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []offsetstore.Position{{Topic: "orders", Offset: 9}}, got)

	_, err = store.Load("README", 0)
	assert.ErrorContains(t, err, "not a directory")
	assert.ErrorContains(t, store.Save("README", 0, 1), "not a directory")
	require.NoError(t, store.Delete(t.Context(), "orders", 0))
	assert.Equal(t, want, filetest.Files(t, dir))
}

func TestABadDirectoryFailsAtOpen(t *testing.T) {
	file := filetest.WriteFile(t, t.TempDir(), "file", "x")
	for _, opts := range [][]offsetstore.Option{nil, {offsetstore.ReadOnly()}} {
		_, err := offsetstore.NewFileStore(file, opts...)
		assert.ErrorContains(t, err, file)
		assert.ErrorIs(t, err, syscall.ENOTDIR)
		_, err = offsetstore.NewFileStore("", opts...)
		assert.ErrorIs(t, err, offsetstore.ErrInvalid)
	}
	_, err := offsetstore.NewFileStore(t.TempDir(), offsetstore.ReadOnly(), offsetstore.Exclusive())
	assert.ErrorIs(t, err, offsetstore.ErrInvalid)
}

func TestReadOnlyCreatesAndLocksNothing(t *testing.T) {
	dir := t.TempDir()
	_, err := offsetstore.NewFileStore(filepath.Join(dir, "typo"), offsetstore.ReadOnly())
	assert.ErrorIs(t, err, fs.ErrNotExist)

	reader := filetest.Open(t, dir, offsetstore.ReadOnly())
	assert.ErrorIs(t, reader.Save("orders", 0, 1), offsetstore.ErrReadOnly)
	assert.ErrorIs(t, reader.Delete(t.Context(), "orders", 0), offsetstore.ErrReadOnly)
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, entries)

	require.NoError(t, filetest.Open(t, dir, offsetstore.Exclusive()).Save("orders", 0, 2))
	assert.EqualValues(t, 2, filetest.Load(t, reader, "orders", 0))
}

func TestExclusiveAndOtherWritersKeepEachOtherOut(t *testing.T) {
	dir := t.TempDir()
	first, second := filetest.Open(t, dir), filetest.Open(t, dir)
	for _, writer := range []*offsetstore.FileStore{first, second} {
		_, err := offsetstore.NewFileStore(dir, offsetstore.Exclusive())
		require.ErrorIs(t, err, offsetstore.ErrLocked)
		require.NoError(t, writer.Close())
	}
	alone := filetest.Open(t, dir, offsetstore.Exclusive())
	_, err := offsetstore.NewFileStore(dir)
	require.ErrorIs(t, err, offsetstore.ErrLocked)
	require.NoError(t, alone.Close())
	filetest.Open(t, dir)
}

func TestARemovedTopicDirectoryIsMadeAgain(t *testing.T) {
	dir := t.TempDir()
	store := filetest.Open(t, dir)
	for i, gone := range []string{"orders", "orders/.tmp"} {
		require.NoError(t, store.Save("orders", 0, 9))
		require.NoError(t, os.RemoveAll(filepath.Join(dir, gone)))
		require.NoError(t, store.Save("orders", 0, int64(i)))
		assert.EqualValues(t, i, filetest.Load(t, store, "orders", 0))
	}
}

func TestChangingDirectoryDoesNotMoveTheStore(t *testing.T) {
	home, elsewhere := t.TempDir(), t.TempDir()
	t.Chdir(home)
	store := filetest.Open(t, "offsets")
	t.Chdir(elsewhere)
	require.NoError(t, store.Save("orders", 0, 1))
	assert.Equal(t, map[string]string{"offsets/orders/0.offset": "1\n"}, filetest.Files(t, home))
}

func TestOneFailingPartitionDoesNotStopABatch(t *testing.T) {
	dir := filetest.TempDir(t)
	filetest.WriteFile(t, dir, "blocked", "a file where the topic's directory belongs")
	store := filetest.Open(t, dir)
	err := store.Commit(t.Context(), offsetstore.Position{Topic: "blocked", Partition: 4, Offset: 1}, offsetstore.Position{Topic: "orders", Offset: 2})

	var failure *offsetstore.Error
	require.ErrorAs(t, err, &failure)
	assert.Equal(t, offsetstore.Error{Op: "save", Topic: "blocked", Partition: 4, Path: filepath.Join(dir, "blocked", "4.offset"), Err: failure.Err}, *failure)
	assert.EqualValues(t, 2, filetest.Load(t, store, "orders", 0))
}

func inUTF16(text string) string {
	data := []byte("\xff\xfe")
	for _, unit := range utf16.Encode([]rune(text)) {
		data = binary.LittleEndian.AppendUint16(data, unit)
	}
	return string(data)
}

func TestFilesWrittenByHandAreRead(t *testing.T) {
	type position = offsetstore.Position
	dir := t.TempDir()
	store := filetest.Open(t, dir)
	for name, c := range map[string]struct {
		text string
		want position
	}{
		"plain":                  {"315\n", position{Offset: 315}},
		"zero":                   {"0\n", position{}},
		"the largest":            {"9223372036854775807\n", position{Offset: math.MaxInt64}},
		"no final newline":       {"315", position{Offset: 315}},
		"UTF-8 BOM, CRLF":        {"\ufeff315\r\n", position{Offset: 315}},
		"trailing space":         {"315 \r\n", position{Offset: 315}},
		"blank lines, tabs":      {"\n\t315\u00a0\n\n\n", position{Offset: 315}},
		"CR alone":               {"315\rmetadata=\"m\"\r", position{Offset: 315, Metadata: "m"}},
		"zeros are decimal":      {"0315\n", position{Offset: 315}},
		"UTF-16LE":               {"\xff\xfe3\x001\x005\x00\r\x00\n\x00", position{Offset: 315}},
		"UTF-16BE":               {"\xfe\xff\x003\x001\x005\x00\n", position{Offset: 315}},
		"both fields":            {"315\ntopic-id=\"a-_B\"\nmetadata=\"k=v\\nnext\"\n", position{Offset: 315, TopicID: "a-_B", Metadata: "k=v\nnext"}},
		"fields typed askew":     {"315\r\n Metadata = \" m \" \r\nTOPIC-ID=\"i\"", position{Offset: 315, TopicID: "i", Metadata: " m "}},
		"unknown fields":         {"315\nleader-epoch=9\nnote=\n", position{Offset: 315}},
		"UTF-16 with U+FFFD":     {inUTF16("315\nmetadata=\"\ufffd😀\""), position{Offset: 315, Metadata: "\ufffd😀"}},
		"UTF-8 with U+FFFD":      {"\ufeff315\nmetadata=\"\ufffd\"", position{Offset: 315, Metadata: "\ufffd"}},
		"an epoch":               {"315\r\n Epoch-At-Offset = \"7@315\"", position{Offset: 315, Epoch: offsetstore.Epoch{Number: 7, Offset: 315}}},
		"another offset's epoch": {"315\nepoch-at-offset=\"7@314\"\n", position{Offset: 315}},
		"a negative epoch":       {"315\nepoch-at-offset=\"-1@315\"\n", position{Offset: 315}},
		"an epoch at zero":       {"0\nepoch-at-offset=\"7@0\"\n", position{}},
		"exactly 64 KiB":         {"315" + strings.Repeat("\n", 64<<10-3), position{Offset: 315}},
	} {
		t.Run(name, func(t *testing.T) {
			filetest.WriteFile(t, dir, "orders/0.offset", c.text)
			got, err := store.Get(t.Context(), "orders", 0)
			require.NoError(t, err)
			c.want.Topic = "orders"
			assert.Equal(t, &c.want, got)
		})
	}
}

func TestADamagedFileIsCorruptUntilSavedOver(t *testing.T) {
	dir := filetest.TempDir(t)
	store := filetest.Open(t, dir)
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
		"UTF-16 damaged field":  {inUTF16("315\nmetadata=\"\ufffd") + "\x00\xd8\"\x00", "UTF-16"},
		"Latin-1 after a BOM":   {"\ufeff315\nmetadata=\"\xe9\"\n", "UTF-8"},
		"epoch cut short":       {"315\nepoch-at-offset=\"7@31", "JSON string"},
		"epoch without offset":  {"315\nepoch-at-offset=\"7\"\n", "line 2: epoch-at-offset"},
		"epoch not a number":    {"315\nepoch-at-offset=\"x@315\"\n", "line 2: epoch-at-offset"},
		"epoch too large":       {"315\nepoch-at-offset=\"2147483648@315\"\n", "line 2: epoch-at-offset"},
		"epoch twice":           {"315\nepoch-at-offset=\"7@315\"\nepoch-at-offset=\"8@315\"\n", "twice"},
		"over 64 KiB":           {"315" + strings.Repeat("\n", 64<<10-2), "64 KiB"},
	} {
		t.Run(name, func(t *testing.T) {
			path := filetest.WriteFile(t, dir, "orders/0.offset", c.text)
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
			assert.EqualValues(t, 7, filetest.Load(t, store, "orders", 0))
		})
	}
}

func TestADirectoryInAFilesPlaceIsCorruptAndKept(t *testing.T) {
	dir := t.TempDir()
	filetest.WriteFile(t, dir, "orders/0.offset/theirs", "x")
	store := filetest.Open(t, dir)
	_, err := store.Load("orders", 0)
	assert.ErrorIs(t, err, offsetstore.ErrCorrupt)
	assert.ErrorContains(t, err, "a directory")
	assert.ErrorContains(t, store.Save("orders", 0, 1), "a directory")
	assert.Equal(t, map[string]string{"orders/0.offset/theirs": "x"}, filetest.Files(t, dir))
}

func TestAHugeFileIsRefusedWithoutBeingRead(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.Truncate(filetest.WriteFile(t, dir, "orders/0.offset", "1\n"), 64<<20))
	store := filetest.Open(t, dir)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := store.Load("orders", 0)
	runtime.ReadMemStats(&after)
	assert.ErrorContains(t, err, "64 KiB")
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(1<<20))
}
