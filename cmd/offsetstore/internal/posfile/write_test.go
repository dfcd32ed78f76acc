package posfile

import (
	"io"
	"math"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
)

func TestVersion1IsWrittenAndReadAsPinned(t *testing.T) {
	const path = "testdata/export-v1.json"
	positions := []offsetstore.Position{
		{Topic: "-dash", Partition: math.MaxInt32, Offset: math.MaxInt64},
		{Topic: "orders", Offset: 42, TopicID: "Xr3-0_kPQ1uVb7TzLm9aEw"},
		{Topic: "orders", Partition: 10, Metadata: "a,=1 \"q\" \\\n\x1b[2J\x7f\u009bé\ufffd😀"},
	}
	golden, err := os.ReadFile(path)
	require.NoError(t, err)
	var got strings.Builder
	require.NoError(t, WriteJSON(&got, positions))
	assert.Equal(t, string(golden), got.String())

	file, err := Read(path, nil, Options{})
	require.NoError(t, err)
	assert.Equal(t, File{Format: "offsetstore JSON", Positions: positions, Complete: true, Ungrouped: true}, file)
}

func TestOnlyAnEpochThatCountsIsWrittenAndRead(t *testing.T) {
	var got strings.Builder
	require.NoError(t, WriteJSON(&got, []offsetstore.Position{
		{Topic: "a", Offset: 40, Epoch: offsetstore.Epoch{Offset: 40}},
		{Topic: "b", Offset: 41, Epoch: offsetstore.Epoch{Number: 3, Offset: 40}},
	}))
	assert.Equal(t, `{"version":1,"positions":[
  {"topic":"a","partition":0,"offset":40,"epoch":{"number":0,"offset":40}},
  {"topic":"b","partition":0,"offset":41}
]}
`, got.String())

	for text, want := range map[string]offsetstore.Epoch{
		`{"number":3,"offset":40}`:          {Number: 3, Offset: 40},
		`{"number":0,"offset":40}`:          {Offset: 40},
		`{"number":3,"offset":39}`:          {},
		`{"number":-1,"offset":40}`:         {},
		`{"number":4294967299,"offset":40}`: {},
		`{"number":null,"offset":40}`:       {},
		`{"offset":40}`:                     {},
		`3`:                                 {},
	} {
		file, err := Read("-", strings.NewReader(`{"version":1,"positions":[{"topic":"a","partition":0,"offset":40,"epoch":`+text+`}]}`), Options{})
		require.NoError(t, err, text)
		assert.Equal(t, []offsetstore.Position{{Topic: "a", Offset: 40, Epoch: want}}, file.Positions, text)
		assert.Equal(t, want == offsetstore.Epoch{}, len(file.Notes) == 1, text)
	}
}

func TestCSVNeverHoldsAFormula(t *testing.T) {
	for _, topic := range []string{"-A1", "=A1"} {
		var got strings.Builder
		assert.ErrorContains(t, WriteCSV(&got, []offsetstore.Position{{Topic: "a"}, {Topic: topic}}), topic)
		assert.Empty(t, got.String())
	}
}

func TestAFailedWriteIsReported(t *testing.T) {
	r, w := io.Pipe()
	require.NoError(t, r.Close())
	assert.ErrorIs(t, WriteCSV(w, clean[1:]), io.ErrClosedPipe)
	assert.ErrorIs(t, WriteJSON(w, clean), io.ErrClosedPipe)
}
