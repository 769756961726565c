// Package turnkeep is the Go client for turnkeep, a gRPC service that runs AI agents.
//
// It retries what is safe, carries a stream across a server restart, and runs typed functions as
// the agent's tools. It takes and returns the generated messages of [turnkeepv1].
package turnkeep

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"

	"turnkeep.example/go/turnkeepv1"
)

// DefaultAddress is where a server listens unless it is told otherwise.
const DefaultAddress = "127.0.0.1:50051"

// A Client is a connection to a turnkeep server. Goroutines may share one.
type Client struct {
	channel *channel
	owned   *grpc.ClientConn // Nil if the connection is the caller's.
	claims  claims

	// Close ends streams and tools first, and the channel once the tools have answered.
	closing    context.Context
	beginClose context.CancelFunc
	endClose   context.CancelFunc
	closeOnce  sync.Once
	mu         sync.Mutex // Keeps jobs from starting while Close waits for them.
	jobs       sync.WaitGroup
}

// A ClientOption configures [NewClient].
type ClientOption func(*clientSettings)

type clientSettings struct {
	token     string
	source    func(context.Context) (string, error)
	tls       credentials.TransportCredentials
	invalid   error // Why an option could not be applied.
	keepalive time.Duration
	retryFor  time.Duration
	dial      []grpc.DialOption
	conn      grpc.ClientConnInterface
}

// WithToken sends the token with each call, as "authorization: Bearer …".
func WithToken(token string) ClientOption {
	return func(s *clientSettings) { s.token, s.source = token, nil }
}

// WithTokenSource asks the function for a token before the first call, and again when the server
// refuses that one. Several goroutines may call it at once.
func WithTokenSource(source func(context.Context) (string, error)) ClientOption {
	return func(s *clientSettings) { s.token, s.source = "", source }
}

// WithTLS encrypts the connection. A nil config trusts the system's roots.
func WithTLS(config *tls.Config) ClientOption {
	return func(s *clientSettings) { s.tls = credentials.NewTLS(config) }
}

// WithCAFile encrypts the connection, and trusts only the certificates in that PEM file.
func WithCAFile(path string) ClientOption {
	return func(s *clientSettings) {
		pem, err := os.ReadFile(path)
		roots := x509.NewCertPool()
		// Some editors start a file with a byte order mark, which would hide its first certificate.
		if err == nil && !roots.AppendCertsFromPEM(bytes.TrimPrefix(pem, []byte("\uFEFF"))) {
			err = fmt.Errorf("%s holds no PEM certificate", path)
		}
		s.tls, s.invalid = credentials.NewTLS(&tls.Config{RootCAs: roots}), err
	}
}

// WithKeepalive sets the time between pings during a call: 30 seconds by default, and 10 at least.
func WithKeepalive(interval time.Duration) ClientOption {
	return func(s *clientSettings) { s.keepalive = interval }
}

// WithRetryFor sets how long one call or stream waits, in all, for a server that has gone away.
// The default is a minute.
func WithRetryFor(patience time.Duration) ClientOption {
	return func(s *clientSettings) { s.retryFor = patience }
}

// WithDialOptions adds gRPC's own options, such as interceptors. They override the client's.
func WithDialOptions(options ...grpc.DialOption) ClientOption {
	return func(s *clientSettings) { s.dial = append(s.dial, options...) }
}

// WithConn uses your connection in place of the address, and leaves it for you to close. Limit
// its reconnect back-off to about a second, or a restarted server is found late.
func WithConn(conn grpc.ClientConnInterface) ClientOption {
	return func(s *clientSettings) { s.conn = conn }
}

// NewClient makes a client for a gRPC target, or for [DefaultAddress] if that is empty. It
// connects on first use.
func NewClient(address string, options ...ClientOption) (*Client, error) {
	settings := clientSettings{retryFor: time.Minute}
	for _, option := range options {
		option(&settings)
	}
	if settings.invalid != nil {
		return nil, fmt.Errorf("turnkeep: %w", settings.invalid)
	}
	c := &Client{channel: &channel{conn: settings.conn, token: token{source: settings.source}, retryFor: settings.retryFor}}
	if settings.source == nil {
		if _, err := c.channel.token.set(settings.token); err != nil {
			return nil, err
		}
	}
	if settings.conn == nil {
		conn, err := grpc.NewClient(cmp.Or(address, DefaultAddress), settings.dialOptions()...)
		if err != nil {
			return nil, fmt.Errorf("turnkeep: %w", err)
		}
		c.owned, c.channel.conn = conn, conn
	} else if settings.tls != nil || settings.keepalive != 0 || settings.dial != nil {
		return nil, errors.New("turnkeep: with WithConn, set TLS, keepalive and dial options on that connection")
	}
	c.closing, c.beginClose = context.WithCancel(context.Background())
	c.channel.closed, c.endClose = context.WithCancel(context.Background())
	return c, nil
}

func (s *clientSettings) dialOptions() []grpc.DialOption {
	return append([]grpc.DialOption{
		grpc.WithTransportCredentials(cmp.Or(s.tls, insecure.NewCredentials())),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: cmp.Or(s.keepalive, 30*time.Second)}),
		// gRPC's own back-off grows to two minutes: a restarted server would go unnoticed.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
			MinConnectTimeout: 5 * time.Second,
		}),
	}, s.dial...)
}

// Runtime is the generated stub, on [Client.Conn].
func (c *Client) Runtime() turnkeepv1.AgentRuntimeServiceClient {
	return turnkeepv1.NewAgentRuntimeServiceClient(c.channel)
}

// Agents is the generated stub of AgentService, on [Client.Conn].
func (c *Client) Agents() turnkeepv1.AgentServiceClient {
	return turnkeepv1.NewAgentServiceClient(c.channel)
}

// Schedules is the generated stub of ScheduleService, on [Client.Conn].
func (c *Client) Schedules() turnkeepv1.ScheduleServiceClient {
	return turnkeepv1.NewScheduleServiceClient(c.channel)
}

// Conn is a connection for any generated stub. Its calls carry the token and the trace context,
// and fail with a [*CallError]. Unary calls also get a request_id, and retries. Responses come as
// they were sent, with previews and blob ids.
func (c *Client) Conn() grpc.ClientConnInterface { return c.channel }

// Close ends the client's streams and workers, cancels its tools, and waits for them to return
// and send their results. The turns themselves go on. A tool or an approver must not call it.
func (c *Client) Close() (err error) {
	c.closeOnce.Do(func() {
		c.mu.Lock()
		c.beginClose()
		c.mu.Unlock()
		c.jobs.Wait()
		c.endClose()
		if c.owned != nil {
			err = c.owned.Close()
		}
	})
	return err
}

// spawn runs a job that Close waits for. It reports false if the client is closed.
func (c *Client) spawn(job func()) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closing.Err() != nil {
		return false
	}
	c.jobs.Go(job)
	return true
}

// until returns a context that also ends, with ErrClosed, when closed does.
func until(ctx, closed context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	if closed.Err() != nil {
		cancel(ErrClosed)
	}
	release := context.AfterFunc(closed, func() { cancel(ErrClosed) })
	return ctx, func(cause error) {
		release()
		cancel(cause)
	}
}

// linger returns a context with the values of ctx, which ends a grace period after stop has.
func linger(ctx, stop context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	release := context.AfterFunc(stop, func() {
		sleep(ctx, grace)
		cancel()
	})
	return ctx, func() {
		release()
		cancel()
	}
}

// sleep reports false if the context ended first.
func sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(duration):
		return true
	}
}
