package posfile

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	utf "golang.org/x/text/encoding/unicode"

	"github.com/offsetstore/offsetstore"
)

const (
	header   = "topic,partition,offset\n"
	describe = "topic,partition,offset,log_start,log_end,lag,status\n"
)

var clean = []offsetstore.Position{{Topic: "-a", Partition: 1, Offset: 7}, {Topic: "orders", Offset: 42}}

type input struct {
	text string
	opts Options
}

func (in input) read() (File, error) { return Read("-", strings.NewReader(in.text), in.opts) }

// accepted all mean clean.
var accepted = map[string]input{
	"three columns":     {text: "orders,0,42\n-a,1,7"},
	"four columns":      {text: "g,orders,0,42\ng,-a,1,7\n"},
	"chosen group":      {"h,orders,0,1\ng,orders,0,42\ng,-a,1,7\n", Options{Group: "g"}},
	"no group to check": {"orders,0,42\n-a,1,7\n", Options{Group: "g"}},
	"equal twice":       {text: "orders,0,42\n-a,1,7\norders,0,42\n"},
	"semicolons":        {text: "sep=;\n;;\norders;0;42;\n\n-a;1;7;;\n"},
	"tabs":              {text: "orders\t0\t42\n \t\n-a\t1\t7\n"},
	"quotes, spaces":    {text: ` "orders" , "0",42 ` + "\n\"\",\"\"\n\"'-a\",1,\u00a07\n"},
	"quoted separator":  {text: `"a;b,""c""";orders;0;42` + "\n" + `"a;b,""c""";-a;1;7`},
	"header":            {text: "Current Offset;PARTITION_ID;Topic name;Why\n42;0;orders;\"a;b\"\n7;1;-a;\n"},
	"titles":            {text: "[Topic partition offset]\nTopic partition offset list\nSaved 3 March 2026,,\n2026\n\n" + header + "orders,0,42\n-a,1,7\n"},
	"title, no header":  {text: "Replay plan,,\n# Saved: 2026-03-01\norders,0,42\n-a,1,7\n"},
	"empty column":      {text: ",topic,partition,offset\n,orders,0,42\n,-a,1,7,\n"},
	"joined files":      {text: header + "orders,0,42\n\ufeff" + header + "-a,1,7\n"},
	"describe CSV":      {text: describe + "'-a,1,7,,,,ok\norders,0,42,0,50,8,ok\norders,1,,,,,corrupt\n"},
	"Kafka's describe":  {text: "GROUP TOPIC PARTITION CURRENT-OFFSET LOG-END-OFFSET LAG\ng  orders 0 42 50 8\ng -a 1 7 - -\ng b 0 - 5 -\n"},
	"describe JSON":     {text: `[{"topic":"orders","partition":0,"offset":42,"lag":null},{"topic":"b","partition":0,"offset":null},` + "\n" + `{"topic":"-a","partition":1,"offset":7}]` + "\n\ufeff"},
	"title in words":    {text: "Offsets by topic and partition\norders,0,42\n-a,1,7\n"},
	"spaces":            {text: "Replay plan\norders 0 42\n-a   1  7\n"},
	"fenced":            {text: "```csv\norders,0,42\n-a,1,7\n```\n"},
	"stray quote":       {text: "topic,partition,offset,why\norders,0,42,a 5\" disk\n-a,1,7,\n"},
	"Markdown":          {text: "```md\n| topic | partition | offset |\n|---|---|---|\n| orders | 0 | 42 |\n| -a | 1 | 7 |\n```\n"},
	"joined, reordered": {text: header + "orders,0,42\noffset,partition,topic\n7,1,-a\n"},
	"later keys":        {text: `{"new":{"a":[1]},"positions":[{"topic":"orders","partition":0,"offset":42,"new":[]},{"offset":"7","topic":"-a","partition":1}],"version":1}`},
	"broker":            {"0\n2\norders 0 42\n-a 1 7\n", Options{From: "broker"}},
	"Streams":           {"0\n3\norders 0 41\nb 0 -4\n-a 1 6\n", Options{From: "streams"}},
}

func TestEverySavedFormGivesTheSamePositions(t *testing.T) {
	utf16 := func(order utf.Endianness) func(string) string {
		return func(s string) string {
			s, err := utf.UTF16(order, utf.UseBOM).NewEncoder().String(s)
			require.NoError(t, err)
			return s
		}
	}
	for form, save := range map[string]func(string) string{
		"plain":    strings.Clone,
		"BOM":      func(s string) string { return "\ufeff" + s },
		"CRLF":     strings.NewReplacer("\n", "\r\n").Replace,
		"CR":       strings.NewReplacer("\n", "\r").Replace,
		"UTF-16LE": utf16(utf.LittleEndian),
		"UTF-16BE": utf16(utf.BigEndian),
	} {
		for name, in := range accepted {
			file, err := input{save(in.text), in.opts}.read()
			assert.NoError(t, err, "%s, %s", name, form)
			assert.Equal(t, clean, file.Positions, "%s, %s", name, form)
			assert.Equal(t, name == "later keys", file.Complete, "%s, %s", name, form)
		}
	}
}

// refused is keyed by a part of the error.
var refused = map[string]input{
	"the input is empty":                                           {text: "\ufeff \n,,\n"},
	"there are no positions":                                       {text: header},
	`line 1: offset "1.2E+11" is in scientific`:                    {text: "a,0,1.2E+11\n"},
	`line 2: offset "1,234" is not a whole`:                        {text: "a,1,1\na,0,\"1,234\"\n"},
	`line 1: offset "-1" is negative`:                              {text: "a,0,-1\n"},
	`partition "2147483648" is too large`:                          {text: "a,2147483648,1\n"},
	`offset "9223372036854775808" is too large`:                    {text: "a,0,9223372036854775808\n"},
	"line 2: the offset is missing":                                {text: header + "a,0,\n"},
	"line 2: the group is missing":                                 {text: "g,a,0,1\n,a,1,1\n"},
	`line 1: "#NAME?": a topic cannot contain '#'`:                 {text: "#NAME?,0,1\n"},
	`line 1: "\x1b[2J\u009b": a topic cannot`:                      {text: "\x1b[2J\u009b,0,1\n"},
	"line 3: a partition 0 has two values: 2 here and 1 on line 1": {text: "a,0,1\n\na,0,2\n"},
	`line 2: there are several groups ("g", "h")`:                  {text: "g,a,0,1\nh,a,1,1\n"},
	`no positions of group "h"`:                                    {"g,a,0,1\n", Options{Group: "h"}},
	`line 1: the header has no offset column: "TOPIC`:              {text: "TOPIC PARTITION LAG\na 0 1\n"},
	`line 1: partition "PARTITIONS" is not`:                        {text: "NAME PARTITIONS REPLICAS\na 3 1\n"},
	`line 2: "a;1;1" does not have`:                                {text: "a,0,1\na;1;1\n"},
	`line 2: "a 1" does not have`:                                  {text: "a,0,1\na 1\n"},
	`line 2: partition "n/a"`:                                      {text: "topic partition offset\na n/a n/a\na 1 1\n"},
	`line 1: "a 0 1 234" does not have`:                            {text: "a 0 1 234\n"},
	`line 1: "a,0,1,234" could be`:                                 {text: "a,0,1,234\n"},
	`line 2: "a,1,1,234" does not have the 3`:                      {text: "a,0,1\na,1,1,234\n"},
	`line 2: "a,0,1,234," does not have the 4`:                     {text: "topic,partition,offset,why\na,0,1,234,\n"},
	`line 2: "a,0,4" does not have the 7`:                          {text: describe + "a,0,4"},
	`line 1: "orders" does not have the 3`:                         {text: "orders\na,0,1\n"},
	`line 1: "a,0,4x" looks like a position`:                       {text: "a,0,4x\n" + header + "a,1,1\n"},
	`line 1: "a;0" looks like a position`:                          {text: "a;0\n" + header + "a,1,1\n"},
	`line 1: "a,O,l" looks like a position`:                        {text: "a,O,l\n" + header + "a,1,1\n"},
	`line 1: "a 0 4 0 9 5 ok" looks like`:                          {text: "a 0 4 0 9 5 ok\n" + header + "a,1,1\n"},
	`line 1: both "offset" and "new offset"`:                       {text: "topic,partition,offset,new offset\na,0,1,2\n"},
	"line 1: the header has no offset column":                      {text: "topic,partition,lag\na,0,1\n"},
	"line 2: a quote is not closed":                                {text: "topic,partition,offset,why\na,0,1,\"x\na,1,1,y\"\n"},
	"line 1: a quote is not closed":                                {text: "a,0,\"1\"2\n"},
	"line 2: there is a NUL":                                       {text: "a,0,1\na,1,1\x00\x00"},
	"line 1: offset \"1\ufffd\" is not":                            {text: "\xff\xfea\x00,\x000\x00,\x001\x002"},
	"line 1: the line is over 64 KiB":                              {text: strings.Repeat("a,", maxLine)},
	`line 1: "a O 42" does not have`:                               {text: "a O 42\na,1,1\n"},
	`line 3: "Total,1,5" is the sum`:                               {text: "total,0,2\ntotal,1,3\nTotal,1,5\n"},
	`line 5: "Sum,1,5" is the sum`:                                 {text: header + "a,0,2\n" + header + "a,1,3\nSum,1,5\n"},
	"line 1: the topic is missing":                                 {text: ",0,1\n"},
	"a workbook":                                                   {text: "PK\x03\x04\x14\x00"},
	"UTF-16 with no byte order mark":                               {text: "a\x00,\x000\x00,\x001\x00"},
	`line 3: "aa" is not a topic, a partition`:                     {text: "0\n1\naa\n"},
	"needs --from broker or --from streams":                        {text: "0\n1\na 0 1\n"},
	`line 1: "1" is neither`:                                       {"1\n1\na 0 1\n", Options{From: "broker"}},
	"line 3: the count is 2":                                       {"0\n2\na 0 1\n", Options{From: "broker"}},
	"line 4: the count is 1":                                       {"0\n1\na 0 1\na 1 1\n", Options{From: "broker"}},
	`line 3: offset "-4" is negative`:                              {"0\n1\na 0 -4\n", Options{From: "broker"}},
	`line 3: offset "9223372036854775808" is too`:                  {"0\n1\na 0 9223372036854775807\n", Options{From: "streams"}},
	"line 2: the JSON is damaged or cut short":                     {text: "[\n" + `{"topic":"a","partition":0,"offset":1}`},
	"line 1: the JSON is damaged":                                  {text: "// saved\n[\n" + `{"topic":"a","partition":0,"offset":1}]`},
	"line 3: the JSON is damaged":                                  {text: "[\n{\n\x1b}]"},
	"after top-level value":                                        {text: "[]\n[]"},
	"line 1: the offset is given twice":                            {text: `[{"topic":"a","partition":0,"offset":1,"Offset":2}]`},
	"line 1: the partition is missing":                             {text: `[{"topic":"a","offset":1}]`},
	`line 1: offset "null" is not`:                                 {text: `{"version":1,"positions":[{"topic":"a","partition":0,"offset":null}]}`},
	`line 1: the version is "2"`:                                   {text: `{"version":2,"positions":[]}`},
	"neither an export":                                            {text: `{"positions":[]}`},
	`line 2: "positions" is given twice`:                           {text: `{"version":1,"positions":[],` + "\n" + `"positions":[]}`},
	"the metadata is not valid Unicode":                            {text: `{"version":1,"positions":[{"topic":"a","partition":0,"offset":1,"metadata":"\ud800"}]}`},
}

func TestDoubtfulInputIsRefusedWithLineAndCause(t *testing.T) {
	for want, in := range refused {
		file, err := in.read()
		assert.ErrorContains(t, err, want)
		assert.ErrorContains(t, err, "standard input: ")
		assert.Zero(t, file, want)
	}
}

func TestOurOwnEmptyOutputIsNoError(t *testing.T) {
	var export strings.Builder
	require.NoError(t, WriteJSON(&export, nil))
	for _, text := range []string{export.String(), "[]\n", describe} {
		file, err := input{text: text}.read()
		assert.NoError(t, err, text)
		assert.Empty(t, file.Positions)
	}
}

func TestWhatIsPassedOverIsNotedBriefly(t *testing.T) {
	file, err := input{text: describe + strings.Repeat("a,0,,,,,corrupt\n", 25)}.read()
	require.NoError(t, err)
	assert.Equal(t, []string{"passed over a partition 0, which has no offset", "and 15 more"}, file.Notes[maxNotes-1:])
}

func TestALongLogCrowdsOutNoOtherNote(t *testing.T) {
	file, err := input{text: strings.Repeat("[main] INFO Starting up\n", 200) + describe + "a,0,,,,,corrupt\n"}.read()
	require.NoError(t, err)
	assert.Contains(t, file.Notes, "passed over a partition 0, which has no offset")
}

func TestAStreamStopsAtTheSizeLimit(t *testing.T) {
	in := strings.NewReader("0123456789")
	_, err := (&reader{room: 4}).readText(in)
	assert.ErrorContains(t, err, "over the limit")
	assert.Equal(t, 5, in.Len())
}

func TestAMillionPositionsIsTheLimit(t *testing.T) {
	r := &reader{rows: maxPositions - 1, room: maxBytes, entries: map[string]entry{}}
	err := r.readDetected(strings.NewReader("a,0,1\na,1,1\n"))
	assert.ErrorContains(t, err, "line 2: the input is over the limit of a million")
}

func TestProgressEndsAtTheTotal(t *testing.T) {
	var text strings.Builder
	for i := range progressEvery + 5 {
		fmt.Fprintf(&text, "a,%d,1\n", i)
	}
	var calls []int
	_, err := input{text.String(), Options{Progress: func(n int) { calls = append(calls, n) }}}.read()
	require.NoError(t, err)
	assert.Equal(t, []int{progressEvery - 1, progressEvery + 5}, calls)
}

func TestMessagesEscapeThePath(t *testing.T) {
	_, err := Read("no\x1b[2J\u009b", nil, Options{})
	assert.ErrorContains(t, err, `no\x1b[2J\u009b: `)
}

func FuzzRead(f *testing.F) {
	for _, cases := range []map[string]input{accepted, refused} {
		for _, in := range cases {
			if len(in.text) < maxLine {
				f.Add(in.text, in.opts.Group, in.opts.From == fromStreams)
			}
		}
	}
	for _, c := range toolOutputs {
		f.Add(c.text, c.opts.Group, false)
	}
	f.Fuzz(func(t *testing.T, text, group string, streams bool) {
		opts := Options{Group: group, From: fromBroker}
		if streams {
			opts.From = fromStreams
		}
		file, err := input{text, opts}.read()
		message := fmt.Sprint(err, file.Notes)
		require.False(t, strings.ContainsFunc(message, unicode.IsControl), "%q", message)
		if err != nil {
			return
		}
		var out bytes.Buffer
		require.NoError(t, WriteJSON(&out, file.Positions))
		again, err := Read("-", &out, Options{})
		require.NoError(t, err)
		require.Equal(t, file.Positions, again.Positions)
	})
}
