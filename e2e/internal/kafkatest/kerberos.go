package kafkatest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore/internal/testenv"
)

// The names in a [Kerberos] realm. The broker's host is not the one that clients
// dial, so they must build its principal's name themselves.
const (
	KerberosRealm   = "OFFSETSTORE.TEST"
	KerberosService = "kafka"
	KerberosHost    = "broker.offsetstore.test"
	brokerPrincipal = KerberosService + "/" + KerberosHost + "@" + KerberosRealm
)

// Kerberos is the files of a realm that MIT's server keeps on loopback.
type Kerberos struct {
	Config string // krb5.conf
	Keytab string // with the keys of the broker and of [User]
	Cache  string // with a ticket of [User]
}

func startKerberos(t testing.TB) Kerberos {
	dir, addr := t.TempDir(), freeAddr()
	k := Kerberos{filepath.Join(dir, "krb5.conf"), filepath.Join(dir, "keytab"), filepath.Join(dir, "cache")}
	require.NoError(t, os.WriteFile(k.Config, fmt.Appendf(nil, `[libdefaults]
default_realm = %[1]s
udp_preference_limit = 1
dns_lookup_kdc = false
dns_lookup_realm = false
[realms]
%[1]s = {
  kdc = %[2]s
  kdc_listen = %[2]s
  kdc_tcp_listen = %[2]s
  database_name = %[3]s/principals
  key_stash_file = %[3]s/stash
}
`, KerberosRealm, addr, dir), 0o666))

	command := func(name string, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), testenv.Tool(t, name), args...)
		cmd.Env = append(os.Environ(), "KRB5_CONFIG="+k.Config, "KRB5_KDC_PROFILE="+k.Config)
		return cmd
	}
	out, err := command("kdb5_util", "create", "-s", "-P", "master").CombinedOutput()
	require.NoError(t, err, "%s", out)
	admin := command("kadmin.local")
	admin.Stdin = strings.NewReader(fmt.Sprintf("addprinc -pw %s +requires_preauth %s\naddprinc -randkey %s\nktadd -norandkey -k %s %[2]s %[3]s\n",
		Password, User, brokerPrincipal, k.Keytab))
	out, err = admin.CombinedOutput()
	require.NoError(t, err, "%s", out)

	server := command("krb5kdc", "-n")
	require.NoError(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() }) // the test's context has killed it
	(&Broker{t: t}).await("Kerberos gives a ticket", func() bool { return command("kinit", "-k", "-t", k.Keytab, "-c", k.Cache, User).Run() == nil })
	return k
}
