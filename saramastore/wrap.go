package saramastore

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/IBM/sarama"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
)

// WrapConfig says how [Wrap] keeps a group's positions.
type WrapConfig struct {
	// Group is the ID that the ConsumerGroup was made with. A partition that the store
	// has never held starts at the offset that another program has committed for it.
	Group string

	// SingleMember states that Group never has a second member, not even during a
	// deployment. Without it the store must be an [offsetstore.Claimer].
	SingleMember bool

	// ReadUncommitted also delivers the records of open and aborted transactions. Without
	// it, Wrap sets the client's Consumer.IsolationLevel to ReadCommitted.
	ReadUncommitted bool

	// Checkpoint sets the commit interval, the reset policies, the hooks, the logger and the
	// monitor, which starts afresh with each session. AtMostOnce is refused.
	Checkpoint checkpoint.Config
}

// Wrap returns a handler for a program's own [sarama.ConsumerGroup], which must have been
// made from client. Each session starts at the stored positions, and what handler marks
// goes to the store: by the interval, at Commit, and when the session ends.
//
// As in sarama, MarkOffset moves only forwards and ResetOffset only backwards, and they
// change what the session reads only if they are called in Setup. ResetOffset also takes
// [sarama.OffsetOldest] and [sarama.OffsetNewest]. Kafka is told where each session
// starts and of moves backwards, and of no mark.
//
// A failure ends the session, and the group's Consume returns it: a position that the log
// does not hold, a start anywhere else, a topic that is recreated, a write that is fenced
// or can never succeed, or a last commit that fails. After [offsetstore.ErrFenced] or
// [checkpoint.ErrTopicRecreated] it is safe to call Consume again.
// Other failed writes are logged and retried, also that of Commit. What handler's
// ConsumeClaim returns goes to sarama as before.
//
// Mistakes in the arguments come from Consume too, as [offsetstore.ErrInvalid]. A
// cooperative strategy is one, since it starts partitions without Setup.
func Wrap(client sarama.Client, store offsetstore.Store, cfg WrapConfig, handler sarama.ConsumerGroupHandler) sarama.ConsumerGroupHandler {
	cfg.Checkpoint.Logger = cmp.Or(cfg.Checkpoint.Logger, slog.Default())
	if client != nil && !cfg.ReadUncommitted {
		// No write if it is set: the client may be fetching for an earlier handler.
		if conf := client.Config(); conf.Consumer.IsolationLevel != sarama.ReadCommitted && conf.Version.IsAtLeast(sarama.V0_11_0_0) {
			conf.Consumer.IsolationLevel = sarama.ReadCommitted
		}
	}
	return &wrapped{client: client, store: store, cfg: cfg, handler: handler, sessions: map[string]*session{}}
}

// wrapped is the handler that sarama sees.
type wrapped struct {
	client  sarama.Client
	store   offsetstore.Store
	cfg     WrapConfig
	handler sarama.ConsumerGroupHandler

	warnOnce     sync.Once
	groupIsRight atomic.Bool // the coordinator has listed one of its sessions under cfg.Group

	mu       sync.Mutex
	sessions map[string]*session // by member ID, since a handler may serve several members
	unopened bool                // the latest session ended because sarama could not open a claim
}

// Setup ends a session that fails, since Consume would not return the error of the
// Cleanup that follows.
func (w *wrapped) Setup(kafka sarama.ConsumerGroupSession) error {
	if err := w.check(); err != nil {
		return fmt.Errorf("saramastore: %w", err)
	}
	s, err := newSession(w, kafka)
	if err != nil {
		return err
	}
	if err := s.start(); err != nil {
		s.cancel(err)
		return errors.Join(err, s.end())
	}
	if s.ctx.Err() != nil && kafka.Context().Err() == nil { // it has failed by itself
		return s.end()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sessions[kafka.MemberID()] = s
	return nil
}

func (w *wrapped) ConsumeClaim(kafka sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	w.mu.Lock()
	s := w.sessions[kafka.MemberID()]
	w.mu.Unlock()
	if s == nil {
		return fmt.Errorf("saramastore: %w", invalid("ConsumeClaim was called without Setup"))
	}
	return s.consume(claim)
}

func (w *wrapped) Cleanup(kafka sarama.ConsumerGroupSession) error {
	w.mu.Lock()
	s := w.sessions[kafka.MemberID()]
	delete(w.sessions, kafka.MemberID())
	w.mu.Unlock()
	if s == nil {
		return nil // Setup has failed
	}
	return errors.Join(w.noteUnopened(s.unopened()), s.end())
}

// noteUnopened keeps a program from rejoining in silence for ever. The first time is only
// a warning: the next Setup may cure or explain it, and closing the group can look the same.
func (w *wrapped) noteUnopened(claims []string) error {
	w.mu.Lock()
	again := w.unopened
	w.unopened = len(claims) > 0
	w.mu.Unlock()
	if len(claims) == 0 {
		return nil
	}
	if again {
		return fmt.Errorf("saramastore: in two sessions in a row sarama could not open a claim, now one of %v; the group's Errors or sarama.Logger has the cause", claims)
	}
	w.cfg.Checkpoint.Logger.Warn("offsetstore: sarama ended the session without opening its claims", "claims", claims)
	return nil
}

func (w *wrapped) check() error {
	_, fences := w.store.(offsetstore.Claimer)
	switch {
	case w.client == nil:
		return invalid("the client is nil")
	case w.store == nil:
		return invalid("the store is nil")
	case w.handler == nil:
		return errNoHandler
	case w.cfg.Group == "":
		return invalid("Group is empty; give the ID that the ConsumerGroup was made with")
	case w.cfg.Checkpoint.AtMostOnce:
		return invalid("AtMostOnce needs Consume, since a wrapped handler gets a message before it is saved")
	case w.cfg.ReadUncommitted && w.client.Config().Consumer.IsolationLevel == sarama.ReadCommitted:
		return errIsolation
	case !fences && !w.cfg.SingleMember:
		return invalid(fmt.Sprintf("group %q needs a store that all members share and that fences old owners (an offsetstore.Claimer, such as sqlstore), "+
			"or records are skipped and repeated when partitions move; set SingleMember if the group never has a second member", w.cfg.Group))
	case rebalancesCooperatively(w.client.Config()):
		return invalid("a cooperative strategy starts partitions without Setup, and so not at the stored positions; use an eager one, or Consume")
	}
	return nil
}

// warnOfSkips names the setting under which sarama can skip messages unnoticed.
func (w *wrapped) warnOfSkips() {
	if w.client.Config().Consumer.Fetch.Max > 0 {
		w.cfg.Checkpoint.Logger.Warn("offsetstore: sarama skips a message that is larger than Consumer.Fetch.Max, and the next mark passes it")
	}
}
