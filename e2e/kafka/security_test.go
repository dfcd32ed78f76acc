package kafka

import (
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore/e2e/internal/kafkatest"
)

func TestSecurityThroughEachClientsOwnSettings(t *testing.T) {
	broker := kafkatest.StartSecure(t)
	broker.Create("orders", 1)
	broker.Fill("orders", 0, 10)
	trusting := &tls.Config{RootCAs: broker.Roots}

	try := func(c client, name, addr string, set func(*config), check func(*run)) {
		t.Run(c.name+"/"+name, func(t *testing.T) {
			s := newScene(t, c, broker.Broker)
			s.cfg.Broker, s.cfg.TLS, s.cfg.Group, s.cfg.SingleMember = addr, trusting, t.Name(), true
			set(&s.cfg)
			check(s.start(nil))
		})
	}
	reads := func(r *run) {
		r.untilStored(10)
		r.stop()
		assert.Equal(r, span(0, 10), r.offsets(0))
		assert.Empty(r, r.log.String())
	}
	isRefused := func(r *run) {
		require.ErrorIs(r, r.wait(), r.client.refusedLogin)
		assert.Empty(r, r.handled())
	}
	warns := func(text string) func(*run) {
		return func(r *run) {
			r.untilLogged(text)
			r.stop()
			assert.Empty(r, r.handled())
		}
	}

	for _, c := range clients {
		try(c, "TLS", broker.TLSAddr, func(*config) {}, reads)
		try(c, "TLS, not trusted", broker.TLSAddr, func(cfg *config) { cfg.TLS = &tls.Config{} }, warns("certificate"))
		try(c, "mutual TLS", broker.MutualAddr, func(cfg *config) {
			cfg.TLS = &tls.Config{RootCAs: broker.Roots, Certificates: []tls.Certificate{broker.Certificate}}
		}, reads)
		try(c, "mutual TLS, no certificate", broker.MutualAddr, func(*config) {}, func(r *run) { require.ErrorContains(r, r.wait(), "remote error: tls") })
		for _, mechanism := range []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"} {
			try(c, mechanism, broker.SASLAddr, func(cfg *config) { cfg.Login = login{mechanism, kafkatest.User, kafkatest.Password} }, reads)
			try(c, mechanism+", wrong password", broker.SASLAddr, func(cfg *config) { cfg.Login = login{mechanism, kafkatest.User, "wrong"} }, isRefused)
		}
	}

	c := clientNamed("sarama")
	withToken := func(expiry time.Time) func(*config) {
		return tuneSarama(func(conf *sarama.Config) {
			conf.Net.SASL.Enable, conf.Net.SASL.Mechanism, conf.Net.SASL.TokenProvider = true, sarama.SASLTypeOAuth, unsignedToken{expiry}
		})
	}
	try(c, "OAUTHBEARER", broker.SASLAddr, withToken(time.Now().Add(time.Hour)), reads)
	try(c, "OAUTHBEARER, expired", broker.SASLAddr, withToken(time.Now().Add(-time.Hour)), isRefused)

	withKerberos := func(how int, password string) func(*config) {
		return tuneSarama(func(conf *sarama.Config) {
			conf.Net.SASL.Enable, conf.Net.SASL.Mechanism = true, sarama.SASLTypeGSSAPI
			conf.Net.SASL.GSSAPI = sarama.GSSAPIConfig{
				AuthType: how, Username: kafkatest.User, Password: password, Realm: kafkatest.KerberosRealm, ServiceName: kafkatest.KerberosService,
				KerberosConfigPath: broker.Kerberos.Config, KeyTabPath: broker.Kerberos.Keytab, CCachePath: broker.Kerberos.Cache,
				BuildSpn: func(service, _ string) string { return service + "/" + kafkatest.KerberosHost },
			}
		})
	}
	try(c, "GSSAPI, password", broker.SASLAddr, withKerberos(sarama.KRB5_USER_AUTH, kafkatest.Password), reads)
	try(c, "GSSAPI, keytab", broker.SASLAddr, withKerberos(sarama.KRB5_KEYTAB_AUTH, ""), reads)
	try(c, "GSSAPI, ticket cache", broker.SASLAddr, withKerberos(sarama.KRB5_CCACHE_AUTH, ""), reads)
	try(c, "GSSAPI, wrong password", broker.SASLAddr, withKerberos(sarama.KRB5_USER_AUTH, "wrong"), isRefused)
}

type unsignedToken struct{ expiry time.Time }

func (u unsignedToken) Token() (*sarama.AccessToken, error) {
	encode := base64.RawURLEncoding.EncodeToString
	claims := fmt.Appendf(nil, `{"sub":%q,"exp":%d}`, kafkatest.User, u.expiry.Unix())
	return &sarama.AccessToken{Token: encode([]byte(`{"alg":"none"}`)) + "." + encode(claims) + ".", Extensions: map[string]string{"team": "billing"}}, nil
}
