package clientconfig

import (
	"bytes"
	"crypto/tls"
	"encoding/asn1"
	"encoding/pem"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
)

// testdata/generate.sh makes the files, with these passwords.
const (
	fixtures      = "testdata/stores/"
	ssl           = "security.protocol=SSL\n"
	trustPassword = "\nssl.truststore.password=" + secret
	storePassword = "\nssl.keystore.password=" + secret
	keyPassword   = "\nssl.key.password=" + secret + "-key"

	trustStore = "\nssl.truststore.location=" + fixtures
	keyStore   = "\nssl.keystore.location=" + fixtures
	annsCert   = "\nssl.certificate.location=" + fixtures + "ann.pem"
	annsKey    = annsCert + "\nssl.key.location=" + fixtures
)

var encryptedKeys = []string{"aes.key", "scrypt.key", "sha512.key", "pbe-3des.key", "traditional-aes.key", "traditional-3des.key"}

func fixture(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(fixtures + name)
	require.NoError(t, err)
	return string(data)
}

func mutualBroker(t *testing.T) string {
	t.Helper()
	cert, err := tls.LoadX509KeyPair(fixtures+"server.pem", fixtures+"server.key")
	require.NoError(t, err)
	pool, err := tidyPEM(fixture(t, "ca.pem")).authorities(nil)
	require.NoError(t, err)
	return broker(t, kfake.TLS(&tls.Config{Certificates: []tls.Certificate{cert}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: pool}))
}

func load(t *testing.T, config string) (notes string, err error) {
	t.Helper()
	_, all, err := Load(write(t, "client.properties", ssl+config))
	notes = strings.Join(all, "\n")
	require.NotContains(t, notes, secret)
	if err != nil {
		require.NotContains(t, err.Error(), secret)
	}
	return notes, err
}

func directory(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(dir, "old"), 0o700))
	for name, source := range files {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(fixture(t, source)), 0o600))
	}
	return "\nssl.ca.location=" + filepath.ToSlash(dir)
}

func TestTrustStoresOfTheRealToolsConnect(t *testing.T) {
	addr := mutualBroker(t)
	for _, c := range []struct{ config, note string }{
		{trustStore + "trust.jks" + trustPassword, ""},
		{trustStore + "trust.jks" + trustPassword + "\nssl.truststore.type=PKCS12", ""},
		{trustStore + "trust.p12" + trustPassword + "\nssl.truststore.type=JKS", ""},
		{trustStore + "all.jks" + trustPassword, ""},
		{trustStore + "trust.jks", "not checked for changes"},
		{trustStore + "no-mac.p12" + trustPassword, "no MAC"},
		{trustStore + "no-mac-plain.p12" + trustPassword, "no MAC"},
		{trustStore + "no-mac-plain.p12" + trustPassword + strings.Repeat("ä€", 20), "no MAC"},
		{trustStore + "no-mac-plain.p12", ""},
		{directory(t, map[string]string{"0123abcd.0": "other.pem", "0123abcd.1": "ca.pem", "stray.jks": "keys.jks"}), ""},
		{directory(t, map[string]string{"0123abcd.0": "ca.pem", "4567abcd.0": "keys.jks"}), "4567abcd.0 is passed over"},
		{directory(t, map[string]string{"ca.crt": "ca.pem", "a.key": "aes.key", "a.jks": "keys.jks"}), "no hash links"},
	} {
		config := c.config + annsKey + "ann.key"
		require.NoError(t, client(t, addr, ssl+config).Ping(t.Context()), c.config)
		notes, _ := load(t, config)
		require.Contains(t, notes, c.note, c.config)
		require.Equal(t, c.note == "", notes == "", notes)
	}
}

func TestKeysOfTheRealToolsConnect(t *testing.T) {
	addr := mutualBroker(t)
	configs := []string{
		keyStore + "keys.jks" + storePassword,
		keyStore + "keys.jks" + storePassword + "\nssl.keystore.type=PKCS12",
		keyStore + "keys.p12" + storePassword + "\nssl.keystore.type=JKS",
		keyStore + "keys-no-mac.p12" + storePassword,
		keyStore + "key-password.jks" + storePassword + keyPassword,
		keyStore + "key-password.jks" + keyPassword,
		keyStore + "umlaut.jks" + storePassword + "ä",
		keyStore + "all.jks" + storePassword,
		annsKey + "ann.key" + keyPassword,
	}
	for _, name := range encryptedKeys {
		key, cert := fixture(t, name), fixture(t, "ann.pem")
		configs = append(configs,
			annsKey+name+keyPassword,
			"\nssl.keystore.location="+write(t, "both.pem", cert+key)+keyPassword,
			"\nssl.keystore.key="+inline(key)+"\nssl.keystore.certificate.chain="+inline(cert)+keyPassword,
			"\nssl.key.pem="+strings.ReplaceAll(key, "\n", "")+annsCert+keyPassword)
	}
	for _, config := range configs {
		require.NoError(t, client(t, addr, ssl+trustStore+"ca.pem"+config).Ping(t.Context()), config)
	}
}

func TestNothingIsTrustedThatJavaOrOpenSSLWouldNotTrust(t *testing.T) {
	addr := mutualBroker(t)
	for name, config := range map[string]string{
		"the issuer in a key's chain":    trustStore + "keys.jks" + trustPassword,
		"a certificate beside the links": directory(t, map[string]string{"0123abcd.0": "other.pem", "retired.pem": "ca.pem"}),
	} {
		require.ErrorContains(t, client(t, addr, ssl+config+annsKey+"ann.key").Ping(t.Context()), "unknown authority", name)
	}
}

func TestAStoreThatCannotBeOpenedNamesTheSetting(t *testing.T) {
	cases := map[string]string{
		trustStore + "trust.jks" + trustPassword + "x":            "ssl.truststore.password is wrong",
		trustStore + "trust.jks" + trustPassword + "€":            "ssl.truststore.password has a character outside Latin-1",
		trustStore + "trust.p12":                                  "ssl.truststore.password is wrong or missing",
		trustStore + "no-mac.p12" + trustPassword + "x":           "ssl.truststore.password is wrong",
		trustStore + "unmarked.p12" + trustPassword:               "keytool -importcert",
		keyStore + "keys.jks" + storePassword + "x":               "ssl.keystore.password is wrong",
		keyStore + "keys-no-mac.p12" + storePassword + "x":        "ssl.keystore.password is wrong",
		keyStore + "keys.jks" + storePassword + keyPassword:       "ssl.key.password is wrong",
		keyStore + "key-password.jks" + storePassword:             "ssl.key.password is wrong or missing",
		keyStore + "trust.jks" + storePassword:                    "no private key",
		annsKey + "pbe-md5.key" + keyPassword:                     "openssl pkcs8 -topk8",
		annsKey + "server.key":                                    "does not match",
		directory(t, map[string]string{"a.key": "ann.key"}):       "holds no readable PEM certificate",
		directory(t, map[string]string{"0123abcd.0": "keys.jks"}): "openssl rehash",
	}
	for _, name := range encryptedKeys {
		cases[annsKey+name] = "ssl.key.password is wrong or missing"
		cases[annsKey+name+keyPassword+"x"] = "ssl.key.password is wrong or missing"
	}
	for config, want := range cases {
		_, err := load(t, config)
		require.ErrorContains(t, err, want, config)
	}
}

func TestADamagedStoreIsRefused(t *testing.T) {
	for name, setting := range map[string]string{"trust.jks": "ssl.truststore", "keys.jks": "ssl.keystore", "keys.p12": "ssl.keystore"} {
		whole := []byte(fixture(t, name))
		for i := 0; i < len(whole); i += 23 {
			flipped := bytes.Clone(whole)
			flipped[i] ^= 0x10
			for _, damaged := range [][]byte{whole[:i], flipped} {
				_, err := load(t, setting+".location="+write(t, name, string(damaged))+trustPassword+storePassword)
				require.ErrorContains(t, err, setting+".location", "%s at %d", name, i)
			}
		}
	}
}

func TestAWrongOrDamagedMACIsNotTakenForNone(t *testing.T) {
	var p pfx
	_, err := asn1.Unmarshal([]byte(fixture(t, "no-mac-plain.p12")), &p)
	require.NoError(t, err)
	_, err = load(t, "ssl.truststore.location="+write(t, "t.p12", string(seal(p.AuthSafe.Content, "another")))+trustPassword)
	require.ErrorContains(t, err, "ssl.truststore.password is wrong")
	p.MAC = asn1.NullRawValue
	_, err = load(t, "ssl.truststore.location="+write(t, "t.p12", string(marshal(p)))+trustPassword)
	require.Error(t, err)
}

func TestADamagedKeyIsRefusedWithoutAPanic(t *testing.T) {
	block, _ := pem.Decode([]byte(fixture(t, "aes.key")))
	var parts []asn1.RawValue
	_, err := asn1.Unmarshal(block.Bytes, &parts)
	require.NoError(t, err)
	parts[1] = asn1.RawValue{Tag: asn1.TagOctetString, Bytes: parts[1].Bytes[1:]}
	block.Bytes, err = asn1.Marshal(parts)
	require.NoError(t, err)
	damaged := []string{string(pem.EncodeToMemory(block))}
	for _, name := range encryptedKeys {
		lines := strings.Split(fixture(t, name), "\n")
		damaged = append(damaged, strings.Join(slices.Delete(lines, 4, 5), "\n"))
	}
	for _, key := range damaged {
		_, err := load(t, "ssl.keystore.key="+inline(key)+annsCert+keyPassword)
		require.ErrorContains(t, err, "ssl.keystore.key")
		require.ErrorContains(t, err, "damaged")
	}
}
