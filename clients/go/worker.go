package turnkeep

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"sync"
	"time"

	"go.opentelemetry.io/otel/propagation"
	"google.golang.org/grpc"

	"turnkeep.example/go/turnkeepv1"
)

// A Worker describes how [Client.Work] serves a queue.
type Worker struct {
	Queue string
	Tools []*Tool
	// Concurrency is the most calls at once. Zero is 16.
	Concurrency int
	// ID names the worker for sticky tools. Empty is a random one.
	ID string
	// Drain is how long running calls may go on once the worker is told to stop. Zero is 30
	// seconds; a negative time cancels them at once.
	Drain time.Duration
}

// Work runs the calls that arrive on a queue until the context ends. Then it takes no more, lets
// those that it has finish, and returns nil.
//
// It outlasts any outage of a server that it has once reached, and keeps its results until they
// can be sent. It returns an error if there never was one, if the server refuses it, or if the
// client is closed.
func (c *Client) Work(ctx context.Context, worker Worker) error {
	tools, err := toolsByName(worker.Tools)
	if err != nil {
		return err
	}
	if len(tools) == 0 || worker.Concurrency < 0 {
		return errors.New("turnkeep: a worker needs a tool, and a Concurrency that is not negative")
	}
	polling, stopPolling := until(hiddenDeadline{ctx}, c.closing)
	draining, stopDraining := linger(ctx, polling, cmp.Or(worker.Drain, 30*time.Second))
	defer stopDraining()
	working, stopWorking := until(draining, c.closing)
	defer stopWorking(nil)
	var calls sync.WaitGroup
	defer calls.Wait()
	defer stopPolling(nil)

	request := &turnkeepv1.PollToolCallRequest{Queue: worker.Queue, WorkerId: cmp.Or(worker.ID, rand.Text())}
	slots := make(chan struct{}, cmp.Or(worker.Concurrency, 16))
	for {
		select {
		case slots <- struct{}{}: // A call is taken only when it can start.
		case <-polling.Done():
		}
		job, err := c.poll(polling, request)
		if err != nil {
			if ctx.Err() != nil {
				return nil
			}
			return err
		}
		calls.Add(1)
		started := c.spawn(func() {
			defer calls.Done()
			c.answer(working, tools[job.GetCall().GetName()], job)
			<-slots
		})
		if !started {
			calls.Done()
		}
	}
}

// hiddenDeadline ends with its context, but tells the server of no deadline: it would answer a poll
// at once, again and again, just before it.
type hiddenDeadline struct{ context.Context }

func (hiddenDeadline) Deadline() (time.Time, bool) { return time.Time{}, false }

func (c *Client) workers() turnkeepv1.ToolWorkerServiceClient {
	return turnkeepv1.NewToolWorkerServiceClient(c.channel)
}

// poll waits for a call, however long that takes.
func (c *Client) poll(ctx context.Context, request *turnkeepv1.PollToolCallRequest) (*turnkeepv1.PollToolCallResponse, error) {
	for {
		job, err := outlast(ctx, c, c.workers().PollToolCall, request)
		if err != nil || job.GetCall() != nil {
			return job, err
		}
	}
}

// outlast repeats a worker's call through any outage of a server that the client has once reached.
func outlast[Q, R any](ctx context.Context, c *Client, call func(context.Context, Q, ...grpc.CallOption) (*R, error), request Q) (*R, error) {
	for ctx.Err() == nil {
		response, err := call(ctx, request)
		failure, transient := c.channel.transient(err)
		if !transient || !c.channel.reached.Load() {
			return response, err
		}
		slog.Warn("turnkeep: the worker is still waiting for its server", "error", err)
		sleep(ctx, max(time.Second, failure.RetryAfter))
	}
	return nil, ended(ctx)
}

func (c *Client) answer(working context.Context, tool *Tool, job *turnkeepv1.PollToolCallResponse) {
	info := CallInfo{Call: job.GetCall(), SessionID: job.GetSessionId(), ContextJSON: job.GetContextJson(), UserID: job.GetUserId()}
	traced := propagation.TraceContext{}.Extract(working, propagation.MapCarrier(job.GetTraceContext()))
	ctx, cancel := context.WithCancelCause(traced)
	defer cancel(nil)

	// Heartbeats go on until the result is stored: a large one takes time to send.
	beating, stopBeating := context.WithCancel(context.WithoutCancel(traced))
	var heartbeats sync.WaitGroup
	defer heartbeats.Wait()
	defer stopBeating()
	heartbeats.Go(func() { c.heartbeat(beating, job, cancel) })

	prepare := func(ctx context.Context) error {
		if info.Call.GetArgumentsBlobId() == "" {
			return nil
		}
		if err := c.fill(ctx, info.SessionID, info.Call); err != nil {
			return err
		}
		// Reading them may have taken long enough for the call to go to another worker.
		beat, err := outlast(ctx, c, c.workers().HeartbeatToolCall, &turnkeepv1.HeartbeatToolCallRequest{Token: job.GetToken()})
		if beat.GetCancelled() || overtaken(err) {
			cancel(errSettled)
		}
		return err
	}
	result := c.invoke(ctx, tool, info, prepare)
	if result == nil {
		return
	}
	sending, stopSending := linger(traced, working, answerGrace)
	defer stopSending()
	err := deliver(result, func(result *turnkeepv1.ToolResult) error {
		result.ToolCallId = info.Call.GetId()
		_, err := outlast(sending, c, c.workers().RespondToolCall, &turnkeepv1.RespondToolCallRequest{Token: job.GetToken(), Result: result})
		return err
	})
	if err != nil {
		warnUnsent(info, err)
	}
}

// heartbeat keeps the call with this worker, and cancels it when the server says that it is not.
func (c *Client) heartbeat(ctx context.Context, job *turnkeepv1.PollToolCallResponse, cancel context.CancelCauseFunc) {
	interval := cmp.Or(job.GetHeartbeatInterval().AsDuration(), 10*time.Second)
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		beat, done := context.WithTimeout(ctx, interval)
		response, err := c.workers().HeartbeatToolCall(beat, &turnkeepv1.HeartbeatToolCallRequest{Token: job.GetToken()})
		done()
		if response.GetCancelled() || overtaken(err) {
			cancel(errSettled)
			return
		}
	}
}
