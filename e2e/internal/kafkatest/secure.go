package kafkatest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// The one account of a [Secure] broker, under every mechanism.
const (
	User     = "alice"
	Password = "right-password"
)

// Secure is a test's own Apache Kafka broker with guarded listeners. Addr is open.
type Secure struct {
	*Broker
	TLSAddr    string
	MutualAddr string // TLS that asks for Certificate
	SASLAddr   string // TLS with PLAIN, SCRAM, GSSAPI, and OAUTHBEARER on unsigned tokens

	Roots       *x509.CertPool
	Certificate tls.Certificate
	Kerberos    Kerberos
}

// StartSecure runs a Secure broker, and a Kerberos server for it.
func StartSecure(t testing.TB) *Secure {
	getenv(t, "OFFSETSTORE_TEST_KAFKA_JARS") // before the complaint about Kerberos
	open, controller := freeAddr(), freeAddr()
	s := &Secure{Broker: &Broker{t: t, Addr: open, seeds: []string{open}}, Kerberos: startKerberos(t)}
	s.TLSAddr, s.MutualAddr, s.SASLAddr = freeAddr(), freeAddr(), freeAddr()
	keystore, truststore := s.makeCertificate()

	const login = "listener.name.sasl.%s.sasl.jaas.config=%s required %s;"
	const modules = "org.apache.kafka.common.security."
	var accounts []string
	for _, mechanism := range []string{"SCRAM-SHA-256", "SCRAM-SHA-512"} {
		accounts = append(accounts, "--add-scram", fmt.Sprintf("%s=[name=%s,password=%s]", mechanism, User, Password))
	}
	n := newNode(t, []string{
		"process.roles=broker,controller", "node.id=1", "controller.quorum.voters=1@" + controller, "offsets.topic.replication.factor=1",
		fmt.Sprintf("listeners=PLAINTEXT://%s,TLS://%s,MUTUAL://%s,SASL://%s,CONTROLLER://%s", open, s.TLSAddr, s.MutualAddr, s.SASLAddr, controller),
		"listener.security.protocol.map=PLAINTEXT:PLAINTEXT,TLS:SSL,MUTUAL:SSL,SASL:SASL_SSL,CONTROLLER:PLAINTEXT",
		"ssl.keystore.type=PEM", "ssl.keystore.location=" + keystore,
		"ssl.truststore.type=PEM", "ssl.truststore.location=" + truststore,
		"listener.name.mutual.ssl.client.auth=required",
		"sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER,GSSAPI",
		"sasl.kerberos.service.name=" + KerberosService,
		fmt.Sprintf(login, "plain", modules+"plain.PlainLoginModule", fmt.Sprintf("user_%s=%q", User, Password)),
		fmt.Sprintf(login, "scram-sha-256", modules+"scram.ScramLoginModule", ""),
		fmt.Sprintf(login, "scram-sha-512", modules+"scram.ScramLoginModule", ""),
		fmt.Sprintf(login, "oauthbearer", modules+"oauthbearer.OAuthBearerLoginModule", `unsecuredLoginStringClaim_sub="broker"`),
		fmt.Sprintf(login, "gssapi", "com.sun.security.auth.module.Krb5LoginModule",
			fmt.Sprintf("useKeyTab=true storeKey=true isInitiator=false keyTab=%q principal=%q", s.Kerberos.Keytab, brokerPrincipal)),
	}, accounts...)
	n.options = []string{"-Djava.security.krb5.conf=" + s.Kerberos.Config}
	n.start()
	n.awaitStart()
	return s
}

// makeCertificate makes one that signs itself, and serves the broker and its clients.
func (s *Secure) makeCertificate() (keystore, truststore string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(s.t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: User}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(s.t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(s.t, err)
	cert := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})
	both := append(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), cert...)

	s.Certificate, s.Roots = tls.Certificate{Certificate: [][]byte{certDER}, PrivateKey: key}, x509.NewCertPool()
	s.Roots.AppendCertsFromPEM(cert)
	dir := s.t.TempDir()
	keystore, truststore = filepath.Join(dir, "key.pem"), filepath.Join(dir, "trust.pem")
	require.NoError(s.t, os.WriteFile(keystore, both, 0o600))
	require.NoError(s.t, os.WriteFile(truststore, cert, 0o600))
	return keystore, truststore
}
