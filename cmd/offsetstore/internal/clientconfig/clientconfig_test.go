package clientconfig

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	secret    = "hunter2"
	saslPlain = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\n"
	jaasPlain = "sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required "
)

func write(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return filepath.ToSlash(path)
}

func broker(t *testing.T, opts ...kfake.Opt) string {
	t.Helper()
	cluster, err := kfake.NewCluster(append(opts, kfake.NumBrokers(1))...)
	require.NoError(t, err)
	t.Cleanup(cluster.Close)
	return cluster.ListenAddrs()[0]
}

func client(t *testing.T, addr, config string) *kgo.Client {
	t.Helper()
	opts, _, err := Load(write(t, "client.properties", config))
	require.NoError(t, err)
	cl, err := kgo.NewClient(append(opts, kgo.SeedBrokers(addr), kgo.RequestRetries(0))...)
	require.NoError(t, err)
	t.Cleanup(cl.Close)
	return cl
}

func inUTF16(order binary.AppendByteOrder, text string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestFilesAsPeopleSaveThemLogIn(t *testing.T) {
	addr := broker(t, kfake.EnableSASL(), kfake.Superuser("PLAIN", "ann", "pä${HOME}#;= s"))
	clean := saslPlain + "# a comment\nacks=all\n" + jaasPlain + "\\\n  username=\"ann\" \\\n  password=\"pä${HOME}#;= s\";\n"
	for name, config := range map[string]string{
		"clean":           clean,
		"BOM":             "\ufeff" + clean,
		"two BOMs":        "\ufeff\ufeff" + clean,
		"CRLF":            strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":              strings.ReplaceAll(clean, "\n", "\r"),
		"UTF-16LE":        inUTF16(binary.LittleEndian, "\ufeff"+clean),
		"UTF-16BE":        inUTF16(binary.BigEndian, "\ufeff"+clean),
		"unused Latin-1":  "# J\xfcrgen\ngroup.id=\xe4\n" + clean,
		"Latin-1 indent":  "\xa0" + clean,
		"Java's escape":   strings.ReplaceAll(clean, "ä", `\u00e4`),
		"single quotes":   strings.ReplaceAll(clean, `"`, "'"),
		"trailing spaces": strings.ReplaceAll(clean, "\n", "  \n"),
		"no last newline": strings.TrimSpace(clean),
		"librdkafka":      "security.protocol = sasl_plaintext\nsasl.mechanisms: PLAIN\nsasl.username=ann\nsasl.password=pä${HOME}#;= s",
	} {
		t.Run(name, func(t *testing.T) { require.NoError(t, client(t, addr, config).Ping(t.Context())) })
	}
}

func TestEachMechanismLogsInWithTheRightPasswordOnly(t *testing.T) {
	for _, mechanism := range []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"} {
		addr := broker(t, kfake.EnableSASL(), kfake.Superuser(mechanism, "ann", `a"b\c`))
		config := "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=" + mechanism + "\nsasl.jaas.config=ScramLoginModule required username=ann password="
		require.NoError(t, client(t, addr, config+`"a\\"b\\\\c";`).Ping(t.Context()), mechanism)
		require.Error(t, client(t, addr, config+`"other";`).Ping(t.Context()), mechanism)
	}
}

func TestEachSpellingHasItsOwnBackslashes(t *testing.T) {
	addr := broker(t, kfake.EnableSASL(), kfake.Superuser("PLAIN", `corp\ann`, `a\u//*b*/\`))
	for _, config := range []string{
		`plugin.library.paths=C:\users\` + "\n" + `sasl.username=corp\ann` + "\r\n" + `sasl.password=a\u//*b*/\` + "\r\nacks=all",
		jaasPlain + `/* it's ann's */ username="corp\\\\ann" password="\\141\\134u//*b*\\57\\\\"; // not "bob's"`,
	} {
		require.NoError(t, client(t, addr, saslPlain+config).Ping(t.Context()), config)
	}
	for config, id := range map[string]string{"": `a\b`, "sasl.username=ann": `a\\b`, "sasl.username=ann\nssl.truststore.type=PEM": `a\b`} {
		require.Equal(t, id, client(t, addr, `client.id=a\\b`+"\n"+config).OptValue(kgo.ClientID), config)
	}
}

func TestClientIDAndIsolationLevelApply(t *testing.T) {
	cl := client(t, broker(t), "client.id=night-shift\nisolation.level=read_committed")
	require.Equal(t, "night-shift", cl.OptValue(kgo.ClientID))
	require.EqualValues(t, 1, cl.OptValue(kgo.FetchIsolationLevel))
}

func TestWhatCannotBeHonouredIsAnErrorWithoutThePassword(t *testing.T) {
	for _, c := range []struct{ config, want string }{
		{"security.protocol=TLS", `security.protocol is "TLS"`},
		{"security.protocol=SSL \\\nsasl.password=" + secret, "security.protocol is"},
		{"security.protocol=SASL_SSL", "GSSAPI"},
		{"security.protocol=SASL_SSL\nsasl.mechanism=OAUTHBEARER", `"OAUTHBEARER" is not supported`},
		{saslPlain + "sasl.password=" + secret, "needs a username"},
		{saslPlain + "sasl.login.class=a.B", "Java code"},
		{saslPlain + jaasPlain + `username="a" password="` + secret, "must have the form"},
		{saslPlain + jaasPlain + `username=“a” password=“` + secret + `”;`, "straight quotes"},
		{saslPlain + jaasPlain + "\n username=\"a\"\n password=\"" + secret + `";`, "line that continues"},
		{saslPlain + `sasl.jaas.config=a.Krb5LoginModule required password="` + secret + `";`, "login module"},
		{saslPlain + jaasPlain + "username=a password=b;\nsasl.password=" + secret, "disagrees"},
		{saslPlain + `ssl.key.password=\u` + secret, "a backslash is written"},
		{"config.providers=file", "config.providers"},
		{"isolation.level=all", "read_committed"},
		{"PK\x03\x04\x00\x00", "not a text file"},
		{inUTF16(binary.LittleEndian, ssl), "byte order mark"},
		{saslPlain + "sasl.username=a\nsasl.password=\xe4" + secret, "sasl.password is not in UTF-8"},
		{"\ufeffclient.id=\xe4", "client.id is not in UTF-8"},
		{ssl + "ssl.crl.location=x", "ssl.crl.location is not supported"},
		{ssl + "ssl.enabled.protocols=TLSv1.1", "TLSv1.2"},
		{ssl + "ssl.cipher.suites=TLS_RSA_WITH_RC4_128_SHA", "no supported suite"},
		{ssl + "ssl.endpoint.identification.algorithm=ldaps", "use https"},
		{ssl + "ssl.truststore.location=absent.p12\\\nssl.truststore.password=" + secret, "absent.p12"},
		{ssl + "ssl.truststore.certificates=" + secret, "no PEM certificate"},
		{ssl + "ssl.keystore.key=" + secret, "needs its certificate"},
		{ssl + "ssl.truststore.location=" + write(t, "t.jceks", "\xCE\xCE\xCE\xCE\x00\x00"), "keytool -importkeystore -srckeystore"},
		{ssl + "ssl.keystore.location=" + write(t, "k.pem", "-----BEGIN ENCRYPTED PRIVATE KEY-----\nAAAA\n-----END ENCRYPTED PRIVATE KEY-----"), "ssl.key.password"},
	} {
		path := write(t, "client.properties", c.config)
		_, _, err := Load(path)
		require.ErrorContains(t, err, c.want, c.config)
		require.ErrorContains(t, err, path)
		require.NotContains(t, strings.ToLower(err.Error()), secret)
	}
	_, _, err := Load(filepath.Join(t.TempDir(), "absent"))
	require.ErrorIs(t, err, os.ErrNotExist)
}

func TestUnusedSecuritySettingsAreNoted(t *testing.T) {
	opts, notes, err := Load(write(t, "c", "sasl.password="+secret+"\nssl.key.password="+secret))
	require.NoError(t, err)
	require.Empty(t, opts)
	require.Len(t, notes, 2)
	require.Contains(t, notes[0], "not encrypted")
	require.NotContains(t, strings.Join(notes, ""), secret)
}

func TestAnEmptyFileIsNoted(t *testing.T) {
	_, notes, err := Load(write(t, "c", ""))
	require.NoError(t, err)
	require.Len(t, notes, 1)
	require.Contains(t, notes[0], "no settings")
}
