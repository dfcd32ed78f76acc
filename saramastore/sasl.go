package saramastore

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/IBM/sarama"
	"github.com/jcmturner/gokrb5/v8/krberror"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/kerberos"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
)

func mechanism(conf *sarama.Config) sasl.Mechanism {
	login := &conf.Net.SASL
	switch login.Mechanism {
	case sarama.SASLTypeSCRAMSHA256, sarama.SASLTypeSCRAMSHA512:
		return scram{conf}
	case sarama.SASLTypeGSSAPI:
		return gssapi{&login.GSSAPI}
	case sarama.SASLTypeOAuth:
		return oauth.Oauth(func(context.Context) (oauth.Auth, error) {
			token, err := login.TokenProvider.Token()
			if err != nil {
				return oauth.Auth{}, err
			}
			if token == nil {
				return oauth.Auth{}, errors.New("the TokenProvider gave no token")
			}
			return oauth.Auth{Token: token.Token, Extensions: token.Extensions}, nil
		})
	}
	return plain.Auth{Zid: login.AuthIdentity, User: login.User, Pass: login.Password}.AsMechanism()
}

// scram runs the caller's SCRAMClient.
type scram struct{ conf *sarama.Config }

func (m scram) Name() string { return string(m.conf.Net.SASL.Mechanism) }

func (m scram) Authenticate(context.Context, string) (sasl.Session, []byte, error) {
	login := &m.conf.Net.SASL
	client := login.SCRAMClientGeneratorFunc()
	if err := client.Begin(login.User, login.Password, login.SCRAMAuthzID); err != nil {
		return nil, nil, err
	}
	first, err := client.Step("")
	return scramSession{client}, []byte(first), err
}

type scramSession struct{ client sarama.SCRAMClient }

func (s scramSession) Challenge(challenge []byte) (done bool, reply []byte, _ error) {
	next, err := s.client.Step(string(challenge))
	if err != nil || s.client.Done() {
		return true, nil, err
	}
	return false, []byte(next), nil
}

// gssapi logs in to Kerberos as sarama does, afresh for each connection.
type gssapi struct{ conf *sarama.GSSAPIConfig }

func (gssapi) Name() string { return sarama.SASLTypeGSSAPI }

func (m gssapi) Authenticate(ctx context.Context, addr string) (sasl.Session, []byte, error) {
	created, err := sarama.NewKerberosClient(m.conf)
	if err != nil {
		return nil, nil, err
	}
	defer created.Destroy() // the session needs only the ticket's key
	client, ok := created.(*sarama.KerberosGoKrb5Client)
	if !ok {
		return nil, nil, fmt.Errorf("sarama's Kerberos client is a %T, which is not supported", created)
	}
	// franz-go would log in too, but keeps only the text of an error.
	if err := client.Login(); err != nil {
		return nil, nil, markRefusal(err)
	}
	service := m.conf.ServiceName
	host, port, _ := net.SplitHostPort(addr)
	if m.conf.BuildSpn != nil {
		service, host, _ = strings.Cut(m.conf.BuildSpn(service, host), "/")
	}
	session, first, err := kerberos.Auth{Client: &client.Client, Service: service}.AsMechanism().Authenticate(ctx, net.JoinHostPort(host, port))
	return session, first, markRefusal(err)
}

// markRefusal tells a refused login from a Kerberos server that is out of reach.
// Without preauthentication, a wrong password shows as a reply that cannot be decrypted.
func markRefusal(err error) error {
	failure, _ := errors.AsType[krberror.Krberror](err)
	if failure.RootCause == krberror.KDCError || failure.RootCause == krberror.DecryptingError {
		return fmt.Errorf("%w: %w", kerr.SaslAuthenticationFailed, err)
	}
	return err
}
