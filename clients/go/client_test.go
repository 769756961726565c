package turnkeep_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"io"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.opentelemetry.io/otel/propagation"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	turnkeep "turnkeep.example/go"
	v1 "turnkeep.example/go/turnkeepv1"
)

// These tests use a stand-in server. The repository's tests/clients/languages has those with a real one.

const traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"

// methods holds a handler for each RPC, by its short name.
type methods map[string]func(grpc.ServerStream) error

func unary[R any](answer func(context.Context, *R) (proto.Message, error)) func(grpc.ServerStream) error {
	return func(stream grpc.ServerStream) error {
		request := new(R)
		if err := stream.RecvMsg(request); err != nil {
			return err
		}
		response, err := answer(stream.Context(), request)
		if err != nil {
			return err
		}
		return stream.SendMsg(response)
	}
}

func reply(response proto.Message) func(grpc.ServerStream) error {
	return func(stream grpc.ServerStream) error { return stream.SendMsg(response) }
}

// connect serves the methods over TLS.
func connect(t *testing.T, handlers methods, options ...turnkeep.ClientOption) *turnkeep.Client {
	server := httptest.NewUnstartedServer(grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		method, _ := grpc.MethodFromServerStream(stream)
		handler := handlers[method[strings.LastIndex(method, "/")+1:]]
		if handler == nil {
			t.Error("an unexpected call of", method)
			return status.Error(codes.Unimplemented, method)
		}
		return handler(stream)
	})))
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	client, err := turnkeep.NewClient(server.Listener.Addr().String(), append(options, turnkeep.WithTLS(&tls.Config{RootCAs: roots}))...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { client.Close() })
	return client
}

// waiting is a turn that stays as the session says. What is submitted goes to the channel.
func waiting(session *v1.Session, event *v1.Event) (methods, chan *v1.ToolResult) {
	submitted := make(chan *v1.ToolResult, 8)
	event.SessionId, event.TurnId, event.Sequence, session.TurnId = "s", "t", 1, "t"
	return methods{
		"RunStream": func(stream grpc.ServerStream) error {
			err := stream.SendMsg(&v1.RunStreamResponse{Event: event, Cursor: 1})
			<-stream.Context().Done()
			return err
		},
		"Status": reply(&v1.StatusResponse{Session: session}),
		"SubmitToolResult": unary(func(_ context.Context, request *v1.SubmitToolResultRequest) (proto.Message, error) {
			if request.Results[0].Content == "huge" {
				return nil, status.Error(codes.ResourceExhausted, "too large")
			}
			submitted <- request.Results[0]
			return &v1.SubmitToolResultResponse{}, nil
		}),
	}, submitted
}

func waitingForTool(argumentsJSON string) (methods, chan *v1.ToolResult) {
	call := &v1.ToolCall{Id: "c", Name: "tool", ArgumentsJson: argumentsJSON}
	event := &v1.Event{Kind: &v1.Event_ToolRequested{ToolRequested: &v1.ToolRequested{Call: call}}}
	return waiting(&v1.Session{PendingToolCalls: []*v1.ToolCall{call}}, event)
}

func readOne(t *testing.T, turn *turnkeep.Turn) {
	for _, err := range turn.Events() {
		if err != nil {
			t.Fatal(err)
		}
		break
	}
}

func TestAnyCallIsRetriedWithOneRequestIDAndCarriesTheTokenAndTrace(t *testing.T) {
	seen := make(chan string, 2)
	var intercepted atomic.Int32
	count := func(ctx context.Context, method string, in, out any, conn *grpc.ClientConn, next grpc.UnaryInvoker, options ...grpc.CallOption) error {
		intercepted.Add(1)
		return next(ctx, method, in, out, conn, options...)
	}
	client := connect(t, methods{"Start": unary(func(ctx context.Context, request *v1.StartRequest) (proto.Message, error) {
		headers, _ := metadata.FromIncomingContext(ctx)
		seen <- strings.Join(append(headers["authorization"], headers["traceparent"]...), " ") + " " + request.RequestId
		if len(seen) == 1 {
			return nil, status.Error(codes.Unavailable, "draining")
		}
		return &v1.StartResponse{}, nil
	})}, turnkeep.WithToken("secret\n"), turnkeep.WithDialOptions(grpc.WithUnaryInterceptor(count)))
	ctx := propagation.TraceContext{}.Extract(t.Context(), propagation.MapCarrier{"traceparent": traceparent})
	request := &v1.StartRequest{Task: "hi"}
	if _, err := client.Runtime().Start(ctx, request); err != nil {
		t.Fatal(err)
	}
	first, second := <-seen, <-seen
	id, ok := strings.CutPrefix(first, "Bearer secret "+traceparent+" ")
	if !ok || id == "" || first != second || request.RequestId != "" || intercepted.Load() != 2 {
		t.Error(first, second, request, intercepted.Load())
	}
}

func TestATokenSourceIsAskedAgainOnceItsTokenIsRefused(t *testing.T) {
	asked := 0
	source := func(context.Context) (string, error) {
		asked++
		return strings.Repeat("t", asked), nil
	}
	client := connect(t, methods{"Start": unary(func(ctx context.Context, request *v1.StartRequest) (proto.Message, error) {
		if headers, _ := metadata.FromIncomingContext(ctx); headers["authorization"][0] == "Bearer ttt" && request.Task == "EXPIRED" {
			return &v1.StartResponse{}, nil
		}
		refusal, _ := status.New(codes.Unauthenticated, "no").WithDetails(
			&errdetails.ErrorInfo{Domain: "turnkeep", Reason: "ERROR_REASON_TOKEN_" + request.Task})
		return nil, refusal.Err()
	})}, turnkeep.WithTokenSource(source))
	if _, err := client.Runtime().Start(t.Context(), &v1.StartRequest{Task: "EXPIRED"}); err != nil || asked != 3 {
		t.Fatal(err, asked)
	}
	if _, err := client.Runtime().Start(t.Context(), &v1.StartRequest{Task: "INVALID"}); status.Code(err) != codes.Unauthenticated || asked != 4 {
		t.Error(err, asked)
	}
}

func TestAWaitLongerThanThePatienceIsATypedErrorAtOnce(t *testing.T) {
	refusal, _ := status.New(codes.Unavailable, "draining").WithDetails(
		&errdetails.ErrorInfo{Domain: "turnkeep", Reason: "ERROR_REASON_SERVER_DRAINING"},
		&errdetails.BadRequest{FieldViolations: []*errdetails.BadRequest_FieldViolation{{Field: "task"}}},
		&errdetails.RetryInfo{RetryDelay: durationpb.New(time.Hour)})
	client := connect(t, methods{"RunStream": func(grpc.ServerStream) error { return refusal.Err() }})
	_, err := client.Stream(t.Context(), "hi").Result()
	var failure *turnkeep.CallError
	if !errors.As(err, &failure) || status.Code(err) != codes.Unavailable || failure.Field != "task" ||
		failure.Reason != v1.ErrorReason_ERROR_REASON_SERVER_DRAINING || failure.RetryAfter != time.Hour {
		t.Errorf("%#v", err)
	}
}

func TestWhatAToolReturnsReachesTheModel(t *testing.T) {
	for _, each := range []struct {
		value   any
		err     error
		content string
		isError bool
	}{
		{value: "a\xffb", content: "a\uFFFDb"},
		{value: []any{"<", json.Number("9007199254740993")}, content: `["<",9007199254740993]`},
		{value: &v1.ToolResult{Content: "mine", IsError: true}, content: "mine", isError: true},
		{err: io.EOF, content: "EOF", isError: true},
		{value: "huge", content: "The tool ran, but its result could not be stored: too large", isError: true},
	} {
		handlers, submitted := waitingForTool(`{"n": 9007199254740993}`)
		tool := turnkeep.NewTool("tool", "", func(ctx context.Context, in map[string]any) (any, error) {
			if info, _ := turnkeep.CallFromContext(ctx); info.Call.GetId() != "c" || in["n"] != json.Number("9007199254740993") {
				t.Error(info, in)
			}
			return each.value, each.err
		})
		readOne(t, connect(t, handlers).Stream(t.Context(), "hi", turnkeep.WithTools(tool)))
		if result := <-submitted; result.Content != each.content || result.IsError != each.isError {
			t.Error(result, each)
		}
	}
}

func TestTwoReadersRunACallOnceAndCloseSendsItsResult(t *testing.T) {
	handlers, submitted := waitingForTool("{}")
	client := connect(t, handlers)
	started := make(chan bool, 2)
	tool := turnkeep.WithTools(turnkeep.NewTool("tool", "", func(ctx context.Context, _ struct{}) (string, error) {
		started <- true
		<-ctx.Done()
		return "done anyway", nil
	}))
	turn := client.Stream(t.Context(), "hi", tool)
	readOne(t, turn)
	readOne(t, client.Stream(t.Context(), "hi", tool))
	<-started
	client.Close()
	if len(started) != 0 || len(submitted) != 1 || (<-submitted).Content != "done anyway" {
		t.Error("the call did not run and answer exactly once")
	}
	if _, err := turn.Result(); !errors.Is(err, turnkeep.ErrClosed) {
		t.Error(err)
	}
}

func TestAnApproversErrorEndsTheReadingAndWithoutOneRunReturns(t *testing.T) {
	calls := []*v1.ToolCall{{Id: "c", Name: "tool"}}
	handlers, _ := waiting(&v1.Session{PendingApprovals: calls}, &v1.Event{Kind: &v1.Event_ApprovalRequested{}})
	handlers["Run"] = reply(&v1.RunResponse{Result: &v1.AgentResult{}})
	handlers["Wait"] = reply(&v1.WaitResponse{Result: &v1.AgentResult{PendingApprovals: calls}})
	client := connect(t, handlers)
	if result, err := client.Run(t.Context(), "hi"); err != nil || len(result.PendingApprovals) != 1 {
		t.Error(result, err)
	}
	_, err := client.Run(t.Context(), "hi", turnkeep.WithApprover(func(context.Context, *v1.ToolCall) (turnkeep.Decision, error) {
		return turnkeep.Decision{Allow: true}, io.EOF
	}))
	if !errors.Is(err, io.EOF) {
		t.Error(err)
	}
}

func TestAToolWithoutASchemaIsReportedByName(t *testing.T) {
	tool := turnkeep.NewTool("count", "", func(context.Context, int) (int, error) { return 0, nil })
	_, err := connect(t, nil).Stream(t.Context(), "hi", turnkeep.WithTools(tool)).Result()
	if err == nil || !strings.Contains(err.Error(), `tool "count": its arguments must be a struct or a map, not int`) {
		t.Error(err)
	}
}

func TestAStoppedWorkerFinishesItsCallInsideTheCallsTrace(t *testing.T) {
	answers := make(chan string, 2)
	client := connect(t, methods{
		"PollToolCall": reply(&v1.PollToolCallResponse{
			Call:         &v1.ToolCall{Name: "tool"},
			TraceContext: map[string]string{"traceparent": traceparent},
		}),
		"RespondToolCall": unary(func(_ context.Context, request *v1.RespondToolCallRequest) (proto.Message, error) {
			answers <- request.Result.Content
			return &v1.RespondToolCallResponse{}, nil
		}),
	})
	ctx, stop := context.WithCancel(t.Context())
	tool := turnkeep.NewTool("tool", "", func(ctx context.Context, _ struct{}) (string, error) {
		stop()
		headers := propagation.MapCarrier{}
		propagation.TraceContext{}.Inject(ctx, headers)
		return headers["traceparent"], ctx.Err()
	})
	err := client.Work(ctx, turnkeep.Worker{Queue: "q", Tools: []*turnkeep.Tool{tool}, Concurrency: 1})
	if err != nil || len(answers) != 1 || <-answers != traceparent {
		t.Error("the call was not answered once, in its trace:", err)
	}
}

func TestAWorkerThatWasStoppedDoesNotPoll(t *testing.T) {
	poll := func(context.Context, string, any, any, *grpc.ClientConn, grpc.UnaryInvoker, ...grpc.CallOption) error {
		t.Error("it polled")
		return io.EOF
	}
	client := connect(t, nil, turnkeep.WithDialOptions(grpc.WithUnaryInterceptor(poll)))
	tool := turnkeep.NewTool("tool", "", func(context.Context, struct{}) (string, error) { return "", nil })
	ctx, stop := context.WithCancel(t.Context())
	stop()
	if err := client.Work(ctx, turnkeep.Worker{Queue: "q", Tools: []*turnkeep.Tool{tool}}); err != nil {
		t.Error(err)
	}
}

func TestAWorkersDeadlineStopsItAndIsNotSent(t *testing.T) {
	client := connect(t, methods{"PollToolCall": func(stream grpc.ServerStream) error {
		if _, ok := stream.Context().Deadline(); ok {
			t.Error("the poll has a deadline")
		}
		<-stream.Context().Done()
		return stream.Context().Err()
	}})
	tool := turnkeep.NewTool("tool", "", func(context.Context, struct{}) (string, error) { return "", nil })
	ctx, stop := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer stop()
	if err := client.Work(ctx, turnkeep.Worker{Queue: "q", Tools: []*turnkeep.Tool{tool}}); err != nil {
		t.Error(err)
	}
}

func TestWatchYieldsAllOfABatchBeforeItRejoins(t *testing.T) {
	client := connect(t, methods{"Watch": func(stream grpc.ServerStream) error {
		var request v1.WatchRequest
		if err := stream.RecvMsg(&request); err != nil || !request.BatchEvents {
			return err
		}
		after, kind := request.AfterSequence, &v1.Event_TurnStarted{TurnStarted: &v1.TurnStarted{}}
		batch := []*v1.Event{{Sequence: after + 1, Kind: kind}, {Sequence: after + 2, Kind: kind}}
		if err := stream.SendMsg(&v1.WatchResponse{Cursor: after + 2, Events: batch}); after > 0 {
			return err
		}
		return status.Error(codes.Unavailable, "cut")
	}})
	var seen []int64
	for event, err := range client.Watch(t.Context(), &v1.WatchRequest{}) {
		if err != nil {
			t.Fatal(err)
		}
		seen = append(seen, event.GetSequence())
	}
	if !slices.Equal(seen, []int64{1, 2, 3, 4}) {
		t.Error(seen)
	}
}

func TestWatchRejoinsAtItsCursorAndCountsNoTextTwice(t *testing.T) {
	client := connect(t, methods{"Watch": func(stream grpc.ServerStream) error {
		var request v1.WatchRequest
		if err := stream.RecvMsg(&request); err != nil {
			return err
		}
		if request.AfterSequence == 3 {
			delta := &v1.Event_Delta{Delta: &v1.Delta{MessageId: "m", Channel: v1.DeltaChannel_DELTA_CHANNEL_TEXT, Text: "é"}}
			stream.SendMsg(&v1.WatchResponse{Cursor: 4, Event: &v1.Event{Kind: delta}})
			return status.Error(codes.Unavailable, "cut")
		}
		whole := &v1.Event_AssistantMessage{AssistantMessage: &v1.AssistantMessage{MessageId: "m", Text: "é語"}}
		return stream.SendMsg(&v1.WatchResponse{Cursor: 5, Event: &v1.Event{Kind: whole}})
	}})
	var seen []string
	for event, err := range client.Watch(t.Context(), &v1.WatchRequest{AfterSequence: 3}) {
		if err != nil {
			t.Fatal(err)
		}
		seen = append(seen, event.GetDelta().GetText())
	}
	if strings.Join(seen, "|") != "é|語|" {
		t.Error(seen)
	}
}
