package clientconfig

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"golang.org/x/text/encoding/charmap"
)

type jksStore []byte

// jksPassword suits keystore-go, which takes each byte for one of Java's characters.
func jksPassword(password, setting string) ([]byte, error) {
	latin1, err := charmap.ISO8859_1.NewEncoder().Bytes([]byte(password))
	if err != nil {
		return nil, fmt.Errorf("%s has a character outside Latin-1, which is not supported for JKS; change it with keytool -storepasswd or -keypasswd", setting)
	}
	return latin1, nil
}

// load checks the store's digest only if there is a password, as Java does.
func (j jksStore) load(s *settings, setting string) (keystore.KeyStore, error) {
	ks := keystore.New(keystore.WithOrderedAliases(), keystore.WithCaseExactAliases())
	password, err := jksPassword(s.get(setting), setting)
	if err != nil {
		return ks, err
	}
	// Load compares the digest last, when it has kept every entry.
	switch err := ks.Load(bytes.NewReader(j), password); {
	case err == nil:
	case err.Error() != "got invalid digest":
		return ks, fmt.Errorf("the JKS store is damaged: %w", err)
	case len(password) > 0:
		return ks, wrongPassword(setting)
	default:
		s.note("the JKS store is not checked for changes, because " + setting + " is not set")
	}
	return ks, nil
}

// authorities has what Java trusts: each certificate entry, and each key's own
// certificate without the rest of its chain.
func (j jksStore) authorities(s *settings) (*x509.CertPool, error) {
	ks, err := j.load(s, "ssl.truststore.password")
	if err != nil {
		return nil, err
	}
	var certs []byte
	for _, alias := range ks.Aliases() {
		if entry, err := ks.GetTrustedCertificateEntry(alias); err == nil {
			certs = append(certs, certificatePEM(entry.Certificate.Content)...)
		} else if chain, _ := ks.GetPrivateKeyEntryCertificateChain(alias); len(chain) > 0 {
			certs = append(certs, certificatePEM(chain[0].Content)...)
		}
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(certs) {
		return nil, errors.New("it holds no usable certificate")
	}
	return pool, nil
}

// identities has every key. The handshake picks the first that the broker accepts.
func (j jksStore) identities(s *settings) (certs []tls.Certificate, err error) {
	ks, err := j.load(s, "ssl.keystore.password")
	if err != nil {
		return nil, err
	}
	password, err := jksPassword(s.keyPassword(), "ssl.key.password")
	if err != nil {
		return nil, err
	}
	for _, alias := range ks.Aliases() {
		if !ks.IsPrivateKeyEntry(alias) {
			continue
		}
		entry, err := ks.GetPrivateKeyEntry(alias, password)
		if err != nil {
			return nil, fmt.Errorf("key %q: %w", alias, errKeyPassword)
		}
		var chain []byte
		for _, cert := range entry.CertificateChain {
			chain = append(chain, certificatePEM(cert.Content)...)
		}
		cert, err := tls.X509KeyPair(chain, keyPEM(entry.PrivateKey))
		if err != nil {
			return nil, fmt.Errorf("key %q: %w", alias, err)
		}
		certs = append(certs, cert)
	}
	if len(certs) == 0 {
		return nil, errors.New("it holds no private key")
	}
	return certs, nil
}
