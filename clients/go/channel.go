package turnkeep

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	mathrand "math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/propagation"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"turnkeep.example/go/turnkeepv1"
)

// A server that was never there is a wrong address; one that went away is restarting.
const firstContactPatience = 2 * time.Second

// A channel adds credentials, the trace context, retries and typed errors to a connection.
type channel struct {
	conn     grpc.ClientConnInterface
	token    token
	retryFor time.Duration
	closed   context.Context
	reached  atomic.Bool
}

func (c *channel) Invoke(ctx context.Context, method string, request, response any, options ...grpc.CallOption) error {
	ctx, cancel := until(ctx, c.closed)
	defer cancel(nil)
	request = withRequestID(request)
	var server peer.Peer
	options = append(slices.Clip(options), grpc.Peer(&server))
	retries := retries{channel: c}
	for {
		sending, err := c.withHeaders(ctx)
		if err != nil {
			return err
		}
		err = c.conn.Invoke(sending, method, request, response, options...)
		if server.Addr != nil {
			c.reached.Store(true)
		}
		if err == nil {
			return nil
		}
		if err = retries.wait(ctx, typed(ctx, err)); err != nil {
			return err
		}
	}
}

func (c *channel) NewStream(ctx context.Context, description *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	ctx, cancel := until(ctx, c.closed)
	options = append(slices.Clip(options), grpc.OnFinish(func(error) { cancel(errStreamEnded) }))
	sending, err := c.withHeaders(ctx)
	if err != nil {
		cancel(nil)
		return nil, err
	}
	stream, err := c.conn.NewStream(sending, description, method, options...)
	if err != nil {
		defer cancel(nil)
		return nil, typed(ctx, err)
	}
	c.reached.Store(true)
	return typedStream{stream, ctx}, nil
}

// errStreamEnded releases a finished stream's context, without passing for a cancellation.
var errStreamEnded = errors.New("the stream has ended")

type typedStream struct {
	grpc.ClientStream
	ctx context.Context
}

func (s typedStream) SendMsg(message any) error {
	return typed(s.ctx, s.ClientStream.SendMsg(message))
}

func (s typedStream) RecvMsg(message any) error {
	return typed(s.ctx, s.ClientStream.RecvMsg(message))
}

func (c *channel) withHeaders(ctx context.Context) (context.Context, error) {
	token, err := c.token.get(ctx)
	if err != nil {
		return nil, err
	}
	headers := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, headers)
	if token != "" {
		headers["authorization"] = "Bearer " + token
	}
	given, _ := metadata.FromOutgoingContext(ctx)
	for key, value := range headers {
		if len(given[key]) == 0 {
			ctx = metadata.AppendToOutgoingContext(ctx, key, value)
		}
	}
	return ctx, nil
}

// withRequestID fills in an empty request_id, in a copy: the caller may send its request again.
func withRequestID(request any) any {
	message, ok := request.(proto.Message)
	if !ok || !message.ProtoReflect().IsValid() {
		return request
	}
	field := message.ProtoReflect().Descriptor().Fields().ByName("request_id")
	if field == nil || message.ProtoReflect().Has(field) {
		return request
	}
	message = proto.Clone(message)
	message.ProtoReflect().Set(field, protoreflect.ValueOfString(rand.Text()))
	return message
}

// transient reports whether the same call may succeed later.
func (c *channel) transient(err error) (*CallError, bool) {
	failure, ok := errors.AsType[*CallError](err)
	if !ok || failure.cause != nil {
		return nil, false
	}
	if conn, ok := c.conn.(*grpc.ClientConn); ok && conn.GetState() == connectivity.Shutdown {
		return nil, false
	}
	switch failure.Reason {
	case turnkeepv1.ErrorReason_ERROR_REASON_RATE_LIMIT, turnkeepv1.ErrorReason_ERROR_REASON_STREAM_LIMIT:
		return failure, true
	}
	// A proxy resets the stream if its server dies.
	if failure.Code == codes.Internal && strings.Contains(failure.Error(), "RST_STREAM") {
		return failure, true
	}
	// A server that is stopping cancels the calls that it has not begun.
	return failure, failure.Code == codes.Unavailable || failure.Code == codes.Canceled
}

// retries is the back-off of one call or stream.
type retries struct {
	channel  *channel
	waited   time.Duration
	renewals int
}

func (r *retries) progressed() { r.waited, r.renewals = 0, 0 }

// wait sleeps until the next try is due, or returns the error to give up with.
func (r *retries) wait(ctx context.Context, err error) error {
	if r.channel.token.renews(err, r.renewals) {
		r.renewals++
		return nil
	}
	failure, ok := r.channel.transient(err)
	if !ok {
		return err
	}
	patience := r.channel.retryFor
	if !r.channel.reached.Load() {
		patience = min(patience, firstContactPatience)
	}
	step := min(max(r.waited/2, 50*time.Millisecond), time.Second)
	delay := max(step/2+mathrand.N(step/2), failure.RetryAfter)
	r.waited += delay
	if deadline, ok := ctx.Deadline(); r.waited > patience || ok && time.Until(deadline) < delay {
		return err
	}
	if !sleep(ctx, delay) {
		return ended(ctx)
	}
	return nil
}

// typed turns gRPC's error into the client's. The end of a stream stays io.EOF.
func typed(ctx context.Context, err error) error {
	switch {
	case err == nil || err == io.EOF:
		return err
	case ctx.Err() != nil && context.Cause(ctx) != errStreamEnded:
		return ended(ctx)
	default:
		return fromStatus(err)
	}
}
