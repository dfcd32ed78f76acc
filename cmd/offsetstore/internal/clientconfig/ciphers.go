package clientconfig

import (
	"crypto/tls"
	"errors"
	"slices"
	"strings"
)

// ciphers keeps to the listed suites, in Java's spelling or OpenSSL's. Go cannot choose
// among those of TLS 1.3, so that version is either allowed or not.
func (s *settings) ciphers(config *tls.Config) error {
	terms := list(s.get("ssl.cipher.suites"))
	if len(terms) == 0 {
		return nil
	}
	// OpenSSL's list says nothing of TLS 1.3.
	v13 := slices.ContainsFunc(terms, func(term string) bool { return strings.Contains(term, "-") })
	for _, suite := range tls.CipherSuites() {
		named, is13 := slices.Contains(terms, suite.Name), slices.Contains(suite.SupportedVersions, tls.VersionTLS13)
		switch {
		case is13 && named && !v13:
			v13 = true
			s.note("ssl.cipher.suites cannot narrow TLS 1.3; any of its three suites may be used")
		case is13:
		case named:
			config.CipherSuites = append(config.CipherSuites, suite.ID)
		case selects(terms, openSSLWords(suite.Name)):
			config.CipherSuites, v13 = append(config.CipherSuites, suite.ID), true
		}
	}
	if len(config.CipherSuites) == 0 {
		config.MinVersion = tls.VersionTLS13
	}
	if !v13 {
		config.MaxVersion = tls.VersionTLS12
	}
	if config.MaxVersion != 0 && config.MaxVersion < config.MinVersion {
		return errors.New("ssl.cipher.suites names no supported suite of an enabled protocol; use names such as TLS_AES_256_GCM_SHA384 or ECDHE-RSA-AES256-GCM-SHA384")
	}
	return nil
}

var toOpenSSL = strings.NewReplacer("TLS_", "", "WITH_", "", "CBC_", "", "AES_", "AES", "POLY1305_SHA256", "POLY1305", "_", "-")

// openSSLWords returns OpenSSL's name of a suite, and the keywords that cover it. All
// the suites that Go offers for TLS 1.2 exchange their keys by ECDHE.
func openSSLWords(suite string) []string {
	words := []string{toOpenSSL.Replace(suite), "ALL", "DEFAULT", "HIGH", "ECDH", "ECDHE", "EECDH", "KECDHE", "KEECDH"}
	for sign, keywords := range map[string]string{
		"_RSA_": "ARSA", "_ECDSA_": "AECDSA ECDSA", "AES_128": "AES AES128", "AES_256": "AES AES256",
		"GCM": "AESGCM TLSV1.2", "CHACHA20": "CHACHA20 TLSV1.2", "CBC": "CBC SHA SHA1 TLSV1 TLSV1.0",
	} {
		if strings.Contains(suite, sign) {
			words = append(words, strings.Fields(keywords)...)
		}
	}
	return words
}

// selects reads a list as OpenSSL does: A+B is what both cover, -A takes suites out, !A does
// so for good, and +A only changes their order.
func selects(terms, words []string) (selected bool) {
	for _, term := range terms {
		switch {
		case slices.ContainsFunc(strings.Split(strings.TrimLeft(term, "!-"), "+"), func(word string) bool { return !slices.Contains(words, word) }):
		case term[0] == '!':
			return false
		default:
			selected = term[0] != '-'
		}
	}
	return selected
}
