package clientconfig

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"software.sslmate.com/src/go-pkcs12"
)

type party struct {
	cert            *x509.Certificate
	key             *ecdsa.PrivateKey
	certPEM, keyPEM string
}

// issue makes an authority when ca is nil.
func issue(t *testing.T, ca *party, name string) *party {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(time.Hour),
		IsCA: ca == nil, BasicConstraintsValid: true,
	}
	if ip := net.ParseIP(name); ip != nil {
		template.IPAddresses = []net.IP{ip}
	}
	if ca == nil {
		ca = &party{cert: template, key: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, ca.cert, key.Public(), ca.key)
	require.NoError(t, err)
	cert, err := x509.ParseCertificate(der)
	require.NoError(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)
	return &party{cert, key,
		string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})),
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))}
}

func (p *party) serve() *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{p.cert.Raw}, PrivateKey: p.key}}}
}

func inline(text string) string {
	return strings.ReplaceAll(strings.TrimSpace(text), "\n", " \\\n  ")
}

func TestEveryFormOfStoreGivesMutualTLS(t *testing.T) {
	ca := issue(t, nil, "authority")
	me := issue(t, ca, "ann")
	server := issue(t, ca, "127.0.0.1").serve()
	server.ClientAuth, server.ClientCAs = tls.RequireAndVerifyClientCert, poolOf([]*x509.Certificate{ca.cert})
	addr := broker(t, kfake.TLS(server))

	p12 := func(data []byte, err error) string {
		require.NoError(t, err)
		return write(t, "store.jks", string(data))
	}
	trust := p12(pkcs12.Modern.EncodeTrustStore([]*x509.Certificate{ca.cert}, secret))
	keys := p12(pkcs12.Modern.Encode(me.key, me.cert, []*x509.Certificate{ca.cert}, secret))
	caFirst := p12(pkcs12.Legacy.Encode(me.key, ca.cert, []*x509.Certificate{me.cert}, secret))
	stores := func(trust, keys string) string {
		return "ssl.truststore.location=" + trust + "\nssl.keystore.location=" + keys + "\nssl.truststore.password=" + secret + "\nssl.keystore.password=" + secret
	}
	caFile := write(t, "ca.pem", "\ufeff"+strings.ReplaceAll(ca.certPEM, "\n", "\r\n"))
	for name, config := range map[string]string{
		"PKCS12":            stores(trust, keys),
		"one file for both": stores(keys, keys),
		"authority first":   stores(trust, caFirst),
		"PEM files":         stores(caFile, write(t, "me.pem", me.keyPEM+me.certPEM)),
		"inline":            "ssl.truststore.certificates=" + inline(ca.certPEM) + "\nssl.keystore.key=" + inline(me.keyPEM) + "\nssl.keystore.certificate.chain=" + inline(me.certPEM),
		"librdkafka":        "ssl.ca.location=" + caFile + "\nssl.key.location=" + write(t, "k", me.keyPEM) + "\nssl.certificate.location=" + write(t, "c", me.certPEM),
	} {
		t.Run(name, func(t *testing.T) {
			require.NoError(t, client(t, addr, "security.protocol=SSL\n"+config).Ping(t.Context()))
		})
	}
	for _, key := range []string{"ssl.truststore.password", "ssl.keystore.password"} {
		_, _, err := Load(write(t, "c", "security.protocol=SSL\n"+stores(trust, keys)+"\n"+key+"=not-"+secret))
		require.ErrorContains(t, err, key+" is wrong")
		require.NotContains(t, err.Error(), secret)
	}
}

func TestTurningOffTheNameCheckStillChecksTheChain(t *testing.T) {
	ca := issue(t, nil, "authority")
	addr := broker(t, kfake.TLS(issue(t, ca, "another name").serve()))
	const trust, off = "security.protocol=SSL\nssl.truststore.certificates=", "\nssl.endpoint.identification.algorithm="

	require.ErrorContains(t, client(t, addr, trust+inline(ca.certPEM)).Ping(t.Context()), "127.0.0.1")
	require.NoError(t, client(t, addr, trust+inline(ca.certPEM)+off).Ping(t.Context()))
	require.ErrorContains(t, client(t, addr, trust+inline(issue(t, nil, "stranger").certPEM)+off).Ping(t.Context()), "unknown authority")
}

func TestProtocolAndCipherLimitsAreKept(t *testing.T) {
	ca := issue(t, nil, "authority")
	server := issue(t, ca, "127.0.0.1").serve()
	server.MaxVersion, server.CipherSuites = tls.VersionTLS12, []uint16{tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256}
	addr := broker(t, kfake.TLS(server))
	for setting, connects := range map[string]bool{
		"ssl.enabled.protocols=TLSv1.2,TLSv1.1":                              true,
		"ssl.enabled.protocols=TLSv1.3":                                      false,
		"ssl.cipher.suites=TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256":          true,
		"ssl.cipher.suites=TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384":          false,
		"ssl.cipher.suites=DHE-RSA-AES256-SHA:ECDHE-ECDSA-AES128-GCM-SHA256": true,
		"ssl.cipher.suites=ECDHE-ECDSA-AES256-GCM-SHA384":                    false,
		"ssl.cipher.suites=HIGH:!aNULL:!MD5:@STRENGTH":                       true,
		"ssl.cipher.suites=ECDHE+AESGCM":                                     true,
		"ssl.cipher.suites=ECDHE+CHACHA20":                                   false,
		"ssl.cipher.suites=!AES128:DEFAULT":                                  false,
		"ssl.cipher.suites=ALL:-AES:AESGCM":                                  true,
		"ssl.cipher.suites=TLS_AES_256_GCM_SHA384":                           false,
	} {
		err := client(t, addr, "security.protocol=SSL\nssl.ca.pem="+inline(ca.certPEM)+"\n"+setting).Ping(t.Context())
		require.Equal(t, connects, err == nil, "%s: %v", setting, err)
	}
}

func TestACommonNameAloneIsRefusedWithTheWayOut(t *testing.T) {
	const wayOut = "ssl.endpoint.identification.algorithm="
	ca := issue(t, nil, "authority")
	config := ssl + "ssl.ca.pem=" + inline(ca.certPEM) + "\n"
	addr := broker(t, kfake.TLS(issue(t, ca, "localhost").serve()))
	for _, addr := range []string{addr, strings.Replace(addr, "127.0.0.1", "localhost", 1)} {
		require.ErrorContains(t, client(t, addr, config).Ping(t.Context()), wayOut)
		require.NoError(t, client(t, addr, config+wayOut).Ping(t.Context()))
	}

	err := client(t, broker(t, kfake.TLS(issue(t, ca, "127.0.0.2").serve())), config).Ping(t.Context())
	require.ErrorContains(t, err, "127.0.0.2")
	require.NotContains(t, err.Error(), wayOut, "another host's certificate is no reason to turn the check off")
}
