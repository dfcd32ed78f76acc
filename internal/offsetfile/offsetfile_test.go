package offsetfile

import (
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore/internal/core"
	"github.com/offsetstore/offsetstore/internal/valid"
)

func TestOnlyOurNamesAreRecognised(t *testing.T) {
	for _, n := range []int32{0, 7, math.MaxInt32} {
		got, ok := Partition(Name(n))
		assert.True(t, ok)
		assert.Equal(t, n, got)
		assert.True(t, IsTemp("."+Name(n)+"12345"))
	}
	for _, name := range []string{"", "7", ".offset", "07.offset", "+7.offset", "-1.offset", "2147483648.offset", "7.offset.bak", "7.offset~"} {
		_, ok := Partition(name)
		assert.False(t, ok, name)
	}
	for _, name := range []string{"", "123", "@lock", ".7.offset", "7.offset1", ".7.offset.swp", ".notes1"} {
		assert.False(t, IsTemp(name), name)
	}
}

func FuzzDecodeNeverInventsAnOffset(f *testing.F) {
	for _, seed := range []string{"7\n", "\ufeff 7\r\n", "\xff\xfe7\x00", "\xfe\xff\x007", "7\nmetadata=\"a\\n\"\nx=y", "7\n8\n", "-7", "7\nepoch-at-offset=\"0@7\"", "8\nepoch-at-offset=\"3@7\""} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		v, err := Decode(data)
		if err != nil {
			require.NotErrorIs(t, err, core.ErrInvalid)
			return
		}
		require.NoError(t, valid.Value(v.Offset, v.TopicID, v.Metadata))
		digits := strings.TrimSpace(string(Encode(Value{Offset: v.Offset})))
		require.Contains(t, strings.ReplaceAll(string(data), "\x00", ""), digits)
		again, err := Decode(Encode(v))
		require.NoError(t, err)
		require.Equal(t, v, again)
	})
}

func FuzzEveryValidValueSurvives(f *testing.F) {
	f.Add(int64(0), "", "")
	f.Add(int64(math.MaxInt64), " id\r", "\"\\\n\u2028\u0085<\x7f\ufffd ")
	f.Add(int64(1), strings.Repeat("\x01", 128), strings.Repeat("\x01", 4096))
	f.Fuzz(func(t *testing.T, offset int64, topicID, metadata string) {
		if valid.Value(offset, topicID, metadata) != nil {
			return
		}
		want := Value{Offset: offset, TopicID: topicID, Metadata: metadata}
		got, err := Decode(Encode(want))
		require.NoError(t, err)
		require.Equal(t, want, got)
	})
}
