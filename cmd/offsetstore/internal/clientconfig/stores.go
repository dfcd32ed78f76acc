package clientconfig

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"strings"
)

// A store is a trust store, key store, certificate or key in one format.
// Its errors leave out which setting named it.
type store interface {
	authorities(s *settings) (*x509.CertPool, error)
	identities(s *settings) ([]tls.Certificate, error)
}

// open reads the first of the keys that is set, or returns nil. The name is for
// messages. The format is told from the content and never from the type
// setting, as Java too reads PKCS12 as JKS and JKS as PKCS12.
func (s *settings) open(keys ...string) (st store, name string, err error) {
	key, value := s.first(keys...)
	if key == "" {
		return nil, "", nil
	}
	if !strings.HasSuffix(key, ".location") {
		return tidyPEM(value), key, nil
	}
	name = key + " " + shown(value)
	data, err := readFile(value)
	switch {
	case err != nil:
		return nil, name, fmt.Errorf("%s: %w", name, err)
	case bytes.HasPrefix(data, []byte("\xFE\xED\xFE\xED")):
		return jksStore(data), name, nil
	case bytes.HasPrefix(data, []byte("\xCE\xCE\xCE\xCE")):
		return nil, name, fmt.Errorf("%s: the JCEKS format is not supported; convert it, and name the new file: keytool -importkeystore -srckeystore %s -destkeystore NEW.p12 -deststoretype PKCS12", name, shown(value))
	}
	if text, err := decode(data); err == nil {
		return tidyPEM(text), name, nil
	}
	return pkcs12Store(data), name, nil
}

// trusted returns nil for the system's authorities.
func (s *settings) trusted() (*x509.CertPool, error) {
	if s.get("ssl.ca.location") == "probe" { // librdkafka's word for them
		return nil, nil
	}
	key, value := s.first("ssl.truststore.certificates", "ssl.truststore.location", "ssl.ca.pem", "ssl.ca.location")
	if key == "ssl.ca.location" {
		if info, err := os.Stat(value); err == nil && info.IsDir() {
			return s.directoryAuthorities(value)
		}
	}
	st, name, err := s.open(key)
	if st == nil {
		return nil, err
	}
	pool, err := st.authorities(s)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return pool, nil
}

// identity returns the client's certificates, if it has any.
func (s *settings) identity() ([]tls.Certificate, error) {
	chain, chainName, err := s.open("ssl.keystore.certificate.chain", "ssl.keystore.location", "ssl.certificate.pem", "ssl.certificate.location")
	if err != nil {
		return nil, err
	}
	key, name, err := s.open("ssl.keystore.key", "ssl.keystore.location", "ssl.key.pem", "ssl.key.location")
	switch {
	case err != nil, chain == nil && key == nil:
		return nil, err
	case chain == nil:
		return nil, fmt.Errorf("%s needs its certificate, in ssl.keystore.certificate.chain or ssl.certificate.location", name)
	case key == nil:
		key, name = chain, chainName
	}
	if joined, ok := key.(pemStore); ok && name != chainName {
		chainPEM, _ := chain.(pemStore)
		joined.certs = chainPEM.certs
		key, name = joined, name+" with "+chainName
	}
	certs, err := key.identities(s)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return certs, nil
}

// keyPassword falls back on the store's password, as Kafka does.
func (s *settings) keyPassword() string { return s.get("ssl.key.password", "ssl.keystore.password") }

func wrongPassword(setting string) error {
	return fmt.Errorf("%s is wrong or missing, or the content is damaged", setting)
}
