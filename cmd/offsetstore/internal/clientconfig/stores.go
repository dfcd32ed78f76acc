package clientconfig

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"software.sslmate.com/src/go-pkcs12"
)

// material is a trust store, key store, certificate or key. Its format is told
// from its content, as Java reads PKCS12 under the default type JKS too.
type material struct {
	name string // for messages
	pem  []byte
	p12  []byte
}

// material reads the first of the keys that is set, or returns nil.
func (s *settings) material(keys ...string) (*material, error) {
	key, value := s.first(keys...)
	if key == "" {
		return nil, nil
	}
	if !strings.HasSuffix(key, ".location") {
		return &material{name: key, pem: tidyPEM(value)}, nil
	}
	m := &material{name: key + " " + shown(value)}
	data, err := readFile(value)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", m.name, err)
	}
	if bytes.HasPrefix(data, []byte("\xFE\xED\xFE\xED")) || bytes.HasPrefix(data, []byte("\xCE\xCE\xCE\xCE")) {
		return nil, fmt.Errorf("%s is in Java's JKS format, which is not supported; convert it, and name the new file: keytool -importkeystore -srckeystore %s -destkeystore %s -deststoretype PKCS12",
			key, shown(value), shown(strings.TrimSuffix(value, ".jks")+".p12"))
	}
	if text, err := decode(data); err == nil {
		m.pem = tidyPEM(text)
	} else {
		m.p12 = data
	}
	return m, nil
}

var pemBlock = regexp.MustCompile(`(?s)(-----BEGIN [A-Z0-9 ]+-----)(.*?)(-----END [A-Z0-9 ]+-----)`)

// tidyPEM restores the line ends that continuation lines take out.
func tidyPEM(text string) (tidy []byte) {
	for _, m := range pemBlock.FindAllStringSubmatch(text, -1) {
		tidy = fmt.Appendf(tidy, "%s\n%s\n%s\n", m[1], strings.Join(strings.Fields(m[2]), ""), m[3])
	}
	return tidy
}

func (m *material) notPKCS12(err error, passwordKey string) error {
	if errors.Is(err, pkcs12.ErrIncorrectPassword) {
		return fmt.Errorf("%s: %s is wrong or missing", m.name, passwordKey)
	}
	if errors.Is(err, pkcs12.ErrDecryption) {
		return fmt.Errorf("%s: its content must have the same password as the store", m.name)
	}
	return fmt.Errorf("%s is neither PEM nor a usable PKCS12 store: %w", m.name, err)
}

// trusted returns nil for the system's authorities.
func (s *settings) trusted() (*x509.CertPool, error) {
	if s.get("ssl.ca.location") == "probe" { // librdkafka's word for them
		return nil, nil
	}
	m, err := s.material("ssl.truststore.certificates", "ssl.truststore.location", "ssl.ca.pem", "ssl.ca.location")
	if m == nil {
		return nil, err
	}
	if m.p12 == nil {
		pool := x509.NewCertPool()
		if !pool.AppendCertsFromPEM(m.pem) {
			return nil, fmt.Errorf("%s holds no PEM certificate", m.name)
		}
		return pool, nil
	}
	password := s.get("ssl.truststore.password")
	certs, err := pkcs12.DecodeTrustStore(m.p12, password)
	if err != nil {
		// One file often serves as both key store and trust store.
		_, leaf, chain, chainErr := pkcs12.DecodeChain(m.p12, password)
		if chainErr != nil {
			return nil, m.notPKCS12(err, "ssl.truststore.password")
		}
		certs = append(chain, leaf)
	}
	if len(certs) == 0 {
		return nil, fmt.Errorf("%s holds no certificate", m.name)
	}
	return poolOf(certs), nil
}

// identity returns the client's certificate, if it has one.
func (s *settings) identity() ([]tls.Certificate, error) {
	chain, err := s.material("ssl.keystore.certificate.chain", "ssl.keystore.location", "ssl.certificate.pem", "ssl.certificate.location")
	if err != nil {
		return nil, err
	}
	key, err := s.material("ssl.keystore.key", "ssl.keystore.location", "ssl.key.pem", "ssl.key.location")
	switch {
	case err != nil, chain == nil && key == nil:
		return nil, err
	case chain == nil:
		return nil, fmt.Errorf("%s needs its certificate, in ssl.keystore.certificate.chain or ssl.certificate.location", key.name)
	case key == nil:
		key = chain
	}
	if key.p12 != nil {
		return key.identity(s.get("ssl.keystore.password", "ssl.key.password"))
	}
	if bytes.Contains(key.pem, []byte("ENCRYPTED")) {
		return nil, fmt.Errorf("%s: an encrypted PEM key is not supported; make a PKCS12 key store of it: openssl pkcs12 -export -inkey KEY -in CERTIFICATE -out client.p12", key.name)
	}
	cert, err := tls.X509KeyPair(chain.pem, key.pem)
	if err != nil {
		return nil, fmt.Errorf("%s needs a certificate and its private key: %w", chain.name, err)
	}
	return []tls.Certificate{cert}, nil
}

func (m *material) identity(password string) ([]tls.Certificate, error) {
	key, first, others, err := pkcs12.DecodeChain(m.p12, password)
	if err != nil {
		return nil, m.notPKCS12(err, "ssl.keystore.password")
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", m.name, err)
	}
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})
	// The key's own certificate need not come first.
	certs := append([]*x509.Certificate{first}, others...)
	for _, leaf := range certs {
		cert, err := tls.X509KeyPair(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: leaf.Raw}), keyPEM)
		if err != nil {
			continue
		}
		for _, other := range certs {
			if other != leaf {
				cert.Certificate = append(cert.Certificate, other.Raw)
			}
		}
		return []tls.Certificate{cert}, nil
	}
	return nil, fmt.Errorf("%s holds no certificate for its private key", m.name)
}
