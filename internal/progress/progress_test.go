package progress

import (
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/offsetstore/offsetstore/internal/testenv"
	"github.com/offsetstore/offsetstore/internal/valid"
)

// sets draws runs of every size, up to more than fit.
func sets(offset int64) *rapid.Generator[Set] {
	return rapid.Custom(func(t *rapid.T) (s Set) {
		rng := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		longest := []int64{1, 3, 200, 1 << 20, 1 << 40}
		unfinished, finished := rapid.SampledFrom(longest).Draw(t, "unfinished"), rapid.SampledFrom(longest).Draw(t, "finished")
		for range rapid.SampledFrom([]int{0, 1, 5, 3000, 30_000, 120_000}).Draw(t, "ranges") {
			first := max(offset, s.End()) + rng.Int64N(unfinished+1)
			s = s.Append(Range{first, first + 1 + rng.Int64N(finished)})
		}
		return s
	})
}

func TestWhatIsDecodedIsWhatWasEncodedOrItsLowestRanges(t *testing.T) {
	testenv.SeedRapid(t, 200)
	rapid.Check(t, func(t *rapid.T) {
		offset := rapid.Int64Range(0, 1<<50).Draw(t, "offset")
		p := Progress{Finished: sets(offset).Draw(t, "set"), Epoch: rapid.Int32Min(-1).Draw(t, "epoch")}
		if rapid.Bool().Draw(t, "has a batch") {
			p.Batch = Range{rapid.Int64Range(0, offset).Draw(t, "start"), rapid.Int64Min(offset+1).Draw(t, "end")}
		}
		limit := rapid.SampledFrom([]int{valid.MaxProgress, 4000, 64}).Draw(t, "limit")
		data, whole := p.Encode(offset, limit)
		require.NoError(t, valid.Progress(data))
		require.LessOrEqual(t, len(data), limit)
		got, err := Decode(data, offset)
		require.NoError(t, err)
		require.Equal(t, whole, got.Finished.End() == p.Finished.End())
		require.True(t, slices.Equal(p.Finished.Within(0, got.Finished.End()), got.Finished))
		require.Equal(t, Progress{Batch: p.Batch, Epoch: p.Epoch}, Progress{Batch: got.Batch, Epoch: got.Epoch})

		require.True(t, whole || p.Finished.CostFrom(offset) > Room(limit) && p.Finished.End()-offset > 8*int64(Room(limit)), "it was promised to fit")
	})
}

func TestThePromisedPatternsFit(t *testing.T) {
	var alternating, sparse Set
	for i := range int64(65536 / 2) {
		alternating = alternating.Append(Range{2*i + 1, 2*i + 2})
	}
	for i := range int64(8000) {
		sparse = sparse.Append(Range{i*1_000_000 + 1, (i + 1) * 1_000_000})
	}
	for _, s := range []Set{alternating, sparse} {
		_, whole := Progress{Finished: s, Batch: Range{0, math.MaxInt64}, Epoch: math.MaxInt32, EpochTo: math.MaxInt64}.Encode(0, valid.MaxProgress)
		assert.True(t, whole)
	}
}

func TestASetIsLikeAMap(t *testing.T) {
	const size = 40
	setOf := func(has []bool) (s Set) {
		for i, in := range has {
			if in {
				s = s.Append(Range{int64(i), int64(i) + 1})
			}
		}
		return s
	}
	testenv.SeedRapid(t, 200)
	rapid.Check(t, func(t *rapid.T) {
		a, b := rapid.SliceOfN(rapid.Bool(), size, size).Draw(t, "a"), rapid.SliceOfN(rapid.Bool(), size, size).Draw(t, "b")
		first, next := rapid.IntRange(0, size).Draw(t, "first"), rapid.IntRange(0, size).Draw(t, "next")
		want := make([]bool, size)
		for i := first; i < next; i++ {
			want[i] = a[i] || b[i]
		}
		one, other := setOf(a), setOf(b)
		require.Equal(t, setOf(want), one.Union(other).Within(int64(first), int64(next)))
		require.Equal(t, []Set{setOf(a), setOf(b)}, []Set{one, other})
		require.EqualValues(t, first+slices.Index(append(a, false)[first:], false), one.Pass(int64(first)))
	})
}

// golden pins version 1, for a position at 42.
var golden = map[string]Progress{
	"AQi+BwD6Dq3w////PwLmuMg7": {Finished: Set{{43, 1000}, {1002, 1 << 40}}, Epoch: 7, EpochTo: 1000},
	"AgAAyeOk6vE":              {Finished: Set{{42, 43}, {45, 46}, {48, 50}}, Epoch: -1},
	"AQGCAoICAmaav0M":          {Batch: Range{40, 300}, Epoch: 0, EpochTo: 300},
}

func TestTheGoldenProgressIsReadAndWrittenUnchanged(t *testing.T) {
	for data, p := range golden {
		encoded, _ := p.Encode(42, valid.MaxProgress)
		assert.Equal(t, data, encoded)
		decoded, err := Decode(data, 42)
		require.NoError(t, err)
		assert.Equal(t, p, decoded)
	}
}

func TestDamageAndAnotherOffsetAreErrors(t *testing.T) {
	for data := range golden {
		_, err := Decode(data, 43)
		require.Error(t, err)
		for i := 1; i < len(data)-1; i++ {
			for _, damaged := range []string{data[:i], data[i:], data[:i] + "/" + data[i+1:]} {
				_, err := Decode(damaged, 42)
				require.Equal(t, damaged != data, err != nil, damaged)
			}
		}
	}
}

// FuzzDecode adds the checksum, so that what lies behind it is reached.
func FuzzDecode(f *testing.F) {
	for data := range golden {
		b, _ := base64.RawStdEncoding.DecodeString(data)
		f.Add(b[:len(b)-crc32.Size], int64(42))
	}
	f.Add([]byte("\x01\x00\x00\xfe\xff\xff\xff\xff\xff\xff\xff\xff\x01"), int64(5))
	f.Add([]byte("\x02\x00\x00\xff"), int64(math.MaxInt64-3))
	f.Fuzz(func(t *testing.T, b []byte, offset int64) {
		p, err := Decode(base64.RawStdEncoding.EncodeToString(binary.LittleEndian.AppendUint32(slices.Clip(b), checksum(offset, b))), offset)
		if err != nil {
			return
		}
		for i, r := range p.Finished {
			require.True(t, offset <= r.First && r.First < r.Next && (i == 0 || p.Finished[i-1].Next < r.First))
		}
		if data, whole := p.Encode(offset, valid.MaxProgress); whole {
			again, err := Decode(data, offset)
			require.NoError(t, err)
			p.EpochTo, again.EpochTo = max(offset, p.Vouched()), max(offset, again.Vouched())
			require.Equal(t, p, again)
		}
	})
}
