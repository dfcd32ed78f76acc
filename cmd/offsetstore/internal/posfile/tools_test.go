package posfile

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	kafkaHeader = "GROUP  TOPIC  PARTITION  CURRENT-OFFSET  LOG-END-OFFSET  LAG  CONSUMER-ID  HOST       CLIENT-ID\n"
	kafkaRow    = "ship   jobs   3          41              50              9    -            -          -\n"
	rpkHeader   = "TOPIC  PARTITION  CURRENT-OFFSET  LOG-END-OFFSET  LAG  MEMBER-ID  CLIENT-ID  HOST\n"
	rpkShip     = "GROUP        ship\nCOORDINATOR  0\nMEMBERS      0\n\n" + rpkHeader + "jobs   3          41              50              9\n"
	rpkMail     = "GROUP        mail\nCOORDINATOR  2\nMEMBERS      0\n\n" + rpkHeader + "jobs   3          2               50              48\n"
	ourHeader   = "TOPIC  PARTITION  OFFSET  LOG-START  LOG-END  LAG  STATUS\n"
	noteHeader  = "TOPIC  PARTITION  OFFSET  LAG  NOTE\n"
	kafkactl    = "TOPIC  PARTITION  CONSUMER_OFFSET\njobs   3          41\n\nCLIENT_HOST  CLIENT_ID  TOPIC  ASSIGNED_PARTITIONS\n"
	logLine     = "[2025-11-30 23:59:01,007] WARN These settings, a and b, are not used (client)\n"
)

// toolOutputs each hold offset 41 of jobs partition 3 and no other position, or are refused with err.
var toolOutputs = map[string]struct {
	text      string
	opts      Options
	note, err string
}{
	"Kafka, with its log": {text: logLine + "\tretries = 5\n" + kafkaHeader + logLine + kafkaRow + logLine, note: "passed over line 4"},
	"Kafka, verbose": {text: "GROUP  TOPIC  PARTITION  LEADER-EPOCH  CURRENT-OFFSET  LOG-END-OFFSET  LAG\n" +
		"ship   jobs   3          7             41              50              9\nship   jobs   4          -             -               5               -\n", note: "jobs partition 4"},
	"Kafka, an idle member":          {text: kafkaHeader + kafkaRow + "ship   -      -          -               -               -    c-9          /10.0.0.1  c\n", note: "line 3"},
	"Kafka, a client ID with spaces": {text: kafkaHeader + "ship   jobs   3          41              50              9    my app-1     /10.0.0.1  my app\n"},
	"a blank offset, made up for by a space": {
		text: kafkaHeader + "ship   jobs   3                          50              9    app-1        /10.0.0.1  my app\n", err: "does not have",
	},
	"Kafka, all groups": {text: kafkaHeader + "mail   jobs   3          2               50              48   -            -          -\n" +
		"Consumer group 'ship' has no active members.\n" + kafkaHeader + kafkaRow + "Warn: Partition 4 from topic jobs is empty.\n", opts: Options{Group: "ship"}, note: "groups other than"},
	"Kafka's export":       {text: logLine + "ship,jobs,3,41\nError: The group 'mail' is inactive, or it is not.\n", note: "line 3"},
	"Kafka, only an error": {text: "Error: Consumer group 'shop' does not exist.\n", err: "no positions: passed over line 1"},
	"kafka-get-offsets":    {text: "23:59:01\n" + logLine + "jobs:3:41\n", note: "line 1"},
	"no offset at a time":  {text: "jobs:3:41\njobs:4:\n", err: "line 2: the offset is missing"},
	"kafkactl":             {text: "TOPIC  PARTITION  NEWEST_OFFSET  OLDEST_OFFSET  CONSUMER_OFFSET  LEAD  LAG\njobs   3          50             1              41               40    9\n"},

	"kafkactl, with its members": {text: kafkactl + "/10.0.0.1    app 1      jobs   0,1,3\n/10.0.0.2    7          jobs   4\n", note: "table of members"},
	"kafkactl, a row among them": {text: kafkactl + "jobs   4          7\n", err: "line 5"},
	"kafkactl, twice":            {text: kafkactl + strings.Replace(kafkactl, "41", "42", 1), err: "two values"},
	"names of two words":         {text: "Consumer Group  Topic  Partition ID  Start Offset  Current Offset  Log End Offset  Consumer Lag\nship            jobs   3             1             41              50              9\n", opts: Options{Group: "ship"}},
	"two words, and no position": {text: "TOPIC  PARTITION  END OFFSET\njobs   3          41\n", err: "no offset column"},

	"rpk":                 {text: rpkShip, opts: Options{Group: "ship"}},
	"rpk, one of two":     {text: rpkMail + "\n" + rpkShip, opts: Options{Group: "ship"}},
	"rpk, two groups":     {text: rpkMail + "\n" + rpkShip, err: `several groups ("mail", "ship")`},
	"rpk, another group":  {text: rpkMail, opts: Options{Group: "ship"}, err: `no positions of group "ship"`},
	"an empty last cell":  {text: noteHeader + "jobs   3          41      9\n"},
	"words in a last one": {text: noteHeader + "jobs   3          41      9    after the deploy\n"},

	"an empty offset":           {text: noteHeader + "jobs   3                  9\n", err: "line 2"},
	"a deleted offset":          {text: kafkaHeader + strings.Replace(kafkaRow, "41", "", 1), err: "line 2"},
	"a deleted partition":       {text: kafkaHeader + strings.Replace(kafkaRow, "3", "", 1), err: "line 2"},
	"a space in the offset":     {text: noteHeader + "jobs   3          41 000  9    x\n", err: "line 2"},
	"a space in a name":         {text: "Topic  Partition  Log End  Offset  Note\njobs   3          50       41      9\n"},
	"a space in an unknown one": {text: "Topic  Partition  Set By  Offset  Note\njobs   3          50      41      9\n"},
	"offsets of two words":      {text: "TOPIC  PARTITION  HIGH OFFSET  CURRENT OFFSET  OFFSET LAG\njobs   3          50           41              9\n"},
	"one space between two":     {text: "TOPIC  PARTITION  OFFSET LAG\njobs   3          41     9\n"},
	"cut in the offset":         {text: kafkaHeader + kafkaRow[:26] + "\n", err: "line 2"},
	"cut, with no lag":          {text: "TOPIC  PARTITION  OFFSET  NOTE\njobs   3          4", err: "line 2"},
	"cut before the numbers":    {text: kafkaHeader + kafkaRow + "ship   jobs", err: "line 3"},
	"two rows on a line":        {text: kafkaHeader + strings.TrimSuffix(kafkaRow, "\n") + kafkaRow, err: "line 2"},
	"CSV lacks a last cell":     {text: "topic,partition,offset,note\njobs,3,41\n", err: "line 2"},

	"a checkpoint that is cut": {text: "0\n1\njobs 3 4", opts: Options{From: "broker"}, err: `line 3: "jobs 3 4" may be cut short`},
	"Streams' that is cut":     {text: "0\n1\njobs 3 4", opts: Options{From: "streams"}, err: "may be cut short"},
	"Streams' unknown offsets": {text: "0\n3\njobs 1 -1\njobs 2 -4\njobs 3 40\n", opts: Options{From: "streams"}, note: "jobs partition 1"},

	"Spark":                {text: `{"jobs":{"3":41},"version":{}}`},
	"Spark's latest":       {text: `{"jobs":{"3":41,"4":-1}}`, err: `"-1" is negative`},
	"Spark, twice":         {text: `{"jobs":{"3":41},` + "\n" + `"jobs":{"3":42}}`, err: "line 2: jobs partition 3 has two values"},
	"Spark, no partition":  {text: `{"jobs":{"lag":9}}`, err: `partition "lag"`},
	"an empty object":      {text: `{}`, err: "no positions"},
	"Connect's sink":       {text: `{"offsets":[{"partition":{"kafka_partition":3,"kafka_topic":"jobs"},"offset":{"kafka_offset":41}},{"partition":{"kafka_partition":4,"kafka_topic":"jobs"},"offset":null}]}`, note: "jobs partition 4"},
	"Connect, MirrorMaker": {text: `{"offsets":[{"partition":{"cluster":"a","partition":3,"topic":"jobs"},"offset":{"offset":40}}]}`, err: "Kafka Connect sink"},

	"recreated, table": {text: ourHeader + "jobs   3          41      0          50       50   recreated\n", err: "line 2: jobs partition 3 has the status recreated"},
	"recreated, with metadata": {text: "TOPIC  PARTITION  OFFSET  LAG  STATUS     METADATA\n" +
		"jobs   3          41      50   recreated  \"a b\"\n", err: "status recreated"},
	"recreated, in colour":   {text: ourHeader + "jobs 3 41 0 50 50 \x1b[31mrecreated\x1b[0m\n", err: "status recreated"},
	"recreated, CSV":         {text: describe + "jobs,3,41,0,50,50,Recreated\n", err: "status recreated"},
	"recreated, JSON":        {text: `[{"topic":"jobs","partition":3,"offset":41,"status":"recreated"}]`, err: "status recreated"},
	"recreated, other group": {text: "group," + describe + "mail,jobs,3,2,0,50,50,recreated\nship,jobs,3,41,0,50,9,ok\n", opts: Options{Group: "ship"}},
	"past a cut":             {text: describe + "jobs,3,41,0,50,20,out-of-range\n", err: "the log was cut"},
	"past a cut, JSON":       {text: `[{"topic":"jobs","partition":3,"offset":41,"log_end":50,"lag":20,"status":"out-of-range"}]`, err: "the log was cut"},
	"below the start":        {text: describe + "jobs,3,41,45,50,5,out-of-range\n", note: "warning: jobs partition 3 has the status out-of-range"},
	"past the end":           {text: describe + "jobs,3,41,0,30,0,out-of-range\n", note: "status out-of-range"},
	"gone":                   {text: describe + "jobs,3,41,,,,gone\n", note: "status gone"},
	"corrupt, no broker":     {text: "TOPIC  PARTITION  OFFSET  STATUS\njobs   3          41      -\njobs   4          -       corrupt\n", note: "jobs partition 4"},
	"missing, table":         {text: ourHeader + "jobs 3 41 0 50 9 ok\njobs 4 - 0 5 5 missing\n", note: "jobs partition 4"},
	"missing, CSV":           {text: describe + "jobs,3,41,0,50,9,ok\njobs,4,,0,5,5,missing\n", note: "jobs partition 4"},
	"missing, JSON": {text: `[{"group":"ship","topic":"jobs","partition":3,"offset":41,"status":"ok"},` +
		`{"group":"ship","topic":"jobs","partition":4,"offset":null,"status":"missing"}]`, note: "jobs partition 4"},
	"history": {text: "TIME                  TOPIC  PARTITION  OFFSET  WHY\n2026-03-01T10:00:00Z  jobs   3          41      started\n" +
		"2026-03-01T10:01:00Z  jobs   3          5       reset --to-offset 5\n", err: "line 3: jobs partition 3 has two values"},
}

func TestAToolsOutputGivesItsPositionsOrIsRefused(t *testing.T) {
	for name, c := range toolOutputs {
		t.Run(name, func(t *testing.T) {
			file, err := input{c.text, c.opts}.read()
			if c.err != "" {
				assert.ErrorContains(t, err, c.err)
				return
			}
			require.NoError(t, err)
			var got strings.Builder
			require.NoError(t, WriteCSV(&got, file.Positions))
			assert.Equal(t, "jobs,3,41\n", got.String())
			assert.Contains(t, strings.Join(file.Notes, "\n"), c.note)
		})
	}
}
