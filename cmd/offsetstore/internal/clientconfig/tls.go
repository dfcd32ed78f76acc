package clientconfig

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
)

func (s *settings) tls() (*tls.Config, error) {
	if key, _ := s.first("ssl.engine.factory.class", "ssl.engine.location", "ssl.crl.location", "security.providers"); key != "" {
		return nil, fmt.Errorf("%s is not supported", key)
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	var err error
	if config.RootCAs, err = s.trusted(); err != nil {
		return nil, err
	}
	if config.Certificates, err = s.identity(); err != nil {
		return nil, err
	}
	for _, apply := range []func(*tls.Config) error{s.versions, s.ciphers, s.verification} {
		if err := apply(config); err != nil {
			return nil, err
		}
	}
	return config, nil
}

func list(value string) []string {
	return strings.FieldsFunc(strings.ToUpper(value), func(r rune) bool { return r == ',' || r == ':' || r == ' ' })
}

func (s *settings) versions(config *tls.Config) error {
	enabled := list(s.get("ssl.enabled.protocols"))
	v12, v13 := slices.Contains(enabled, "TLSV1.2"), slices.Contains(enabled, "TLSV1.3")
	switch {
	case v12 && !v13:
		config.MaxVersion = tls.VersionTLS12
	case v13 && !v12:
		config.MinVersion = tls.VersionTLS13
	case !v12 && len(enabled) > 0:
		return errors.New("ssl.enabled.protocols must include TLSv1.2 or TLSv1.3")
	}
	return nil
}

func (s *settings) verification(config *tls.Config) error {
	const key = "ssl.endpoint.identification.algorithm"
	if strings.EqualFold(s.get("enable.ssl.certificate.verification"), "false") {
		config.InsecureSkipVerify = true
		s.note("the broker's certificate is not checked, because enable.ssl.certificate.verification is false")
		return nil
	}
	_, set := s.values[key]
	switch algorithm := strings.ToLower(s.get(key)); {
	case !set, algorithm == "https":
		return nil
	case algorithm != "" && algorithm != "none" && algorithm != `""`:
		return fmt.Errorf("%s is %s; use https, or leave it empty", key, shown(s.get(key)))
	}
	s.note("the broker's host name is not checked, because " + key + " turns that off")
	// Go has one switch for the name and the chain, so the chain is checked here.
	config.InsecureSkipVerify = true
	config.VerifyConnection = func(state tls.ConnectionState) error {
		_, err := state.PeerCertificates[0].Verify(x509.VerifyOptions{
			Roots:         config.RootCAs,
			Intermediates: poolOf(state.PeerCertificates[1:]),
		})
		if err != nil {
			return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
		}
		return nil
	}
	return nil
}

func poolOf(certs []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, cert := range certs {
		pool.AddCert(cert)
	}
	return pool
}
