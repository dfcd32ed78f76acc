package clientconfig

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"

	"software.sslmate.com/src/go-pkcs12"
)

type pkcs12Store []byte

// readable returns the store with a MAC, without which go-pkcs12 takes no password.
func (p pkcs12Store) readable(s *settings, setting, password string) []byte {
	content, ok := contentWithoutMAC(p)
	if !ok || password == "" {
		return p
	}
	s.note("the PKCS12 store has no MAC, so " + setting + " cannot check it for changes")
	return seal(content, password)
}

func explainPKCS12(err error, setting string) error {
	switch {
	case errors.Is(err, pkcs12.ErrIncorrectPassword), errors.Is(err, pkcs12.ErrDecryption):
		return wrongPassword(setting)
	case strings.Contains(err.Error(), pkcs12.ErrDecryption.Error()): // a key's error is not wrapped
		return fmt.Errorf("%s is wrong for the key; in PKCS12 the key must have the store's password", setting)
	case strings.Contains(err.Error(), "not marked as trusted"):
		return errors.New("it has a certificate that is not marked as trusted; make the store with keytool -importcert, or name a PEM file")
	}
	return fmt.Errorf("it is not PEM, JKS or a usable PKCS12 store: %w", err)
}

func (p pkcs12Store) authorities(s *settings) (*x509.CertPool, error) {
	const setting = "ssl.truststore.password"
	password := s.get(setting)
	data := p.readable(s, setting, password)
	certs, err := pkcs12.DecodeTrustStore(data, password)
	if err != nil {
		// One file often serves as both key store and trust store.
		_, leaf, chain, chainErr := pkcs12.DecodeChain(data, password)
		if chainErr != nil {
			return nil, explainPKCS12(err, setting)
		}
		certs = append(chain, leaf)
	}
	if len(certs) == 0 {
		return nil, errors.New("it holds no certificate")
	}
	return poolOf(certs), nil
}

func (p pkcs12Store) identities(s *settings) ([]tls.Certificate, error) {
	const setting = "ssl.keystore.password"
	password := s.get(setting, "ssl.key.password")
	key, first, others, err := pkcs12.DecodeChain(p.readable(s, setting, password), password)
	if err != nil {
		return nil, explainPKCS12(err, setting)
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	// The key's own certificate need not come first.
	certs := append([]*x509.Certificate{first}, others...)
	for _, leaf := range certs {
		cert, err := tls.X509KeyPair(certificatePEM(leaf.Raw), keyPEM(der))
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
	return nil, errors.New("it holds no certificate for its private key")
}
