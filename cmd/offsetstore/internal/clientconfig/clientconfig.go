// Package clientconfig reads the properties file that Kafka's tools take as
// --command-config, and turns it into franz-go options.
package clientconfig

import (
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Load reads the file at path, in the Java client's spelling or librdkafka's.
// Unknown keys are ignored, but a security setting that cannot be honoured is
// an error. The notes are warnings for the user. Neither they nor the error
// contain a password.
func Load(path string) (opts []kgo.Opt, notes []string, err error) {
	s, err := readSettings(path)
	if err == nil {
		opts, err = s.options()
		if s.garbled != "" {
			err = fmt.Errorf(`%s is not in UTF-8; save the file as UTF-8 or, in a setting of Java's, write a letter such as ä as \u00e4`, s.garbled)
		}
	}
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	if len(s.values) == 0 {
		s.note("the file holds no settings")
	}
	for _, note := range s.notes {
		notes = append(notes, path+": "+note)
	}
	return opts, notes, nil
}

func (s *settings) options() ([]kgo.Opt, error) {
	opts, err := s.security()
	if err != nil {
		return nil, err
	}
	if id := s.get("client.id"); id != "" {
		opts = append(opts, kgo.ClientID(id))
	}
	switch level := s.get("isolation.level"); strings.ToLower(level) {
	case "":
	case "read_committed":
		opts = append(opts, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	case "read_uncommitted":
		opts = append(opts, kgo.FetchIsolationLevel(kgo.ReadUncommitted()))
	default:
		return nil, fmt.Errorf("isolation.level is %s; use read_committed or read_uncommitted", shown(level))
	}
	return opts, nil
}

func (s *settings) security() (opts []kgo.Opt, err error) {
	if s.get("config.providers") != "" {
		return nil, errors.New("config.providers is not supported; write the values themselves in the file")
	}
	protocol := strings.ToUpper(s.get("security.protocol"))
	switch protocol {
	case "":
		protocol = "PLAINTEXT"
	case "PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL":
	default:
		return nil, fmt.Errorf("security.protocol is %s; use PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL", shown(s.get("security.protocol")))
	}
	if strings.HasSuffix(protocol, "SSL") {
		config, err := s.tls()
		if err != nil {
			return nil, err
		}
		opts = append(opts, kgo.Dialer(dialTLS(config)))
	} else if s.hasPrefix("ssl.") {
		s.note("the ssl.* settings are unused and the connection is not encrypted, because security.protocol is " + protocol)
	}
	if strings.HasPrefix(protocol, "SASL") {
		mechanism, err := s.sasl()
		if err != nil {
			return nil, err
		}
		opts = append(opts, kgo.SASL(mechanism))
	} else if s.hasPrefix("sasl.") {
		s.note("the sasl.* settings are unused, because security.protocol is " + protocol)
	}
	return opts, nil
}
