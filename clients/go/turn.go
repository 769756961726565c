package turnkeep

import (
	"context"
	"io"
	"iter"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	"turnkeep.example/go/turnkeepv1"
)

// Run runs a turn to its end, with its tools and approvals. A failed turn returns its result and
// a [*TurnError]; an interrupted one is no error.
//
// If the turn waits for something that was not passed here (a tool, an approver, or a Resume), it
// is returned with Done false. So is one that is queued behind a turn that needs a person, with
// BlockedByTurnId. Answer what is pending, then call Run again with the same [WithRequestID]. If a
// pending call has a Question, the user's next message answers it.
func (c *Client) Run(ctx context.Context, task string, options ...TurnOption) (*turnkeepv1.AgentResult, error) {
	plan, err := newPlan(task, options)
	if err != nil {
		return nil, err
	}
	ctx, cancel := until(ctx, c.closing)
	defer cancel(nil)
	plan.request.SkipDeltas = true
	if plan.request.GetAbortOnCancel() { // Only a stream can ask for that, and must stay to the end.
		turn := c.newTurn(ctx, plan)
		defer turn.Close()
		return turn.Result()
	}
	result, err := c.runPastToolsAhead(ctx, recast(plan.request, &turnkeepv1.RunRequest{}))
	for err == nil && !result.GetDone() && result.GetBlockedByTurnId() == "" && !plan.waitsForOthers(result) {
		if err = c.newTurn(ctx, plan).serve(); err == nil {
			result, err = c.wait(ctx, result.GetSessionId(), result.GetTurnId())
		}
	}
	return c.outcome(ctx, result, err)
}

// runPastToolsAhead repeats Run at each new event, while the turn ahead waits only for a tool's result.
func (c *Client) runPastToolsAhead(ctx context.Context, request *turnkeepv1.RunRequest) (*turnkeepv1.AgentResult, error) {
	for {
		response, err := c.Runtime().Run(ctx, request)
		result := response.GetResult()
		if err != nil || result.GetBlockedByTurnId() == "" {
			return result, err
		}
		status, err := c.Runtime().Status(ctx, &turnkeepv1.StatusRequest{SessionId: result.GetSessionId()})
		if err != nil || needsAPerson(status.GetSession(), result.GetBlockedByTurnId()) {
			return result, err
		}
		news := &turnkeepv1.WatchRequest{SessionId: result.GetSessionId(), AfterSequence: result.GetLastSequence()}
		for _, err = range c.Watch(ctx, news) {
			break
		}
		if err != nil {
			return nil, err
		}
	}
}

// serve does the client's part of a turn, until it ends or waits only for someone else.
func (t *Turn) serve() error {
	defer t.Close()
	t.duties.watchesOthers = true
	for _, err := range t.Events() {
		if err != nil || t.duties.waitsForOthers {
			return err
		}
	}
	return nil
}

func (c *Client) wait(ctx context.Context, sessionID, turnID string) (*turnkeepv1.AgentResult, error) {
	response, err := c.Runtime().Wait(ctx, &turnkeepv1.WaitRequest{SessionId: sessionID, TurnId: turnID})
	return response.GetResult(), err
}

func (c *Client) outcome(ctx context.Context, result *turnkeepv1.AgentResult, err error) (*turnkeepv1.AgentResult, error) {
	if err == nil {
		err = c.fill(ctx, result.GetSessionId(), result)
	}
	if err != nil {
		return nil, err
	}
	return result, turnFailure(result)
}

// Stream returns a turn to read. It starts when it is first read, and its tools start as it is
// read on. Read it to its end, close it, or cancel the context.
func (c *Client) Stream(ctx context.Context, task string, options ...TurnOption) *Turn {
	plan, err := newPlan(task, options)
	if err != nil {
		return &Turn{invalid: err, err: err, cancel: func(error) {}}
	}
	return c.newTurn(ctx, plan)
}

// A Turn is a turn being streamed. One goroutine at a time may read it, and a loop that is left
// early can be followed by another. Any goroutine may call the methods that do not read.
type Turn struct {
	client  *Client
	request *turnkeepv1.RunStreamRequest
	invalid error           // Why there is no request.
	caller  context.Context // Outlasts the stream, for Result.
	ctx     context.Context
	cancel  context.CancelCauseFunc
	reader  *reader
	duties  *duties
	ids     atomic.Pointer[turnkeepv1.StartResponse]
	text    transcript
	err     error // How reading ended: io.EOF at the end of the turn.
}

func (c *Client) newTurn(ctx context.Context, plan *plan) *Turn {
	t := &Turn{client: c, request: plan.request, caller: ctx}
	t.ctx, t.cancel = until(ctx, c.closing)
	t.duties = newDuties(c, plan, t.cancel)
	plan.request.BatchEvents = true
	t.reader = newReader(c, plan.request.GetSkipDeltas(), func(cursor int64) (receiver, error) {
		request := plan.request
		if cursor > 0 {
			request = proto.CloneOf(request)
			request.AfterSequence = cursor
		}
		return receive(c.Runtime().RunStream(t.ctx, request))
	})
	return t
}

// SessionID is empty until the turn's first event has been read.
func (t *Turn) SessionID() string { return t.ids.Load().GetSessionId() }

// TurnID is empty until the turn's first event has been read.
func (t *Turn) TurnID() string { return t.ids.Load().GetTurnId() }

// Events yields the turn's events through turn_finished, with large fields filled in. A message's
// deltas add up to its text, whatever happens to the connection. Heartbeats and kinds from a newer
// server are left out. An error is the last thing yielded.
func (t *Turn) Events() iter.Seq2[*turnkeepv1.Event, error] { return each(t.next) }

// Result reads to the end of the turn, or to a question, and returns what [Client.Run] would.
func (t *Turn) Result() (*turnkeepv1.AgentResult, error) {
	for _, err := range t.Events() {
		if err != nil {
			return nil, err
		}
	}
	result, err := t.client.wait(t.caller, t.SessionID(), t.TurnID())
	return t.client.outcome(t.caller, result, err)
}

// Interrupt ends exactly this turn. It reports false if the turn had already ended.
func (t *Turn) Interrupt(ctx context.Context, reason string) (bool, error) {
	ids, err := t.ids.Load(), t.invalid
	if ids == nil && err == nil { // A repeat of the request names its turn before any event has.
		ids, err = t.client.Runtime().Start(ctx, recast(t.request, &turnkeepv1.StartRequest{}))
	}
	if err != nil {
		return false, err
	}
	return t.client.Interrupt(ctx, ids.GetSessionId(), ids.GetTurnId(), reason)
}

// Close stops reading, and cancels the turn's tools. The turn goes on, unless its request had
// abort_on_cancel.
func (t *Turn) Close() { t.cancel(ErrClosed) }

func (t *Turn) next() (*turnkeepv1.Event, error) {
	if t.err != nil {
		return nil, t.err
	}
	event, err := t.reader.next(t.ctx)
	if err == nil {
		if t.ids.Load() == nil && event.GetTurnId() != "" {
			t.ids.Store(&turnkeepv1.StartResponse{SessionId: event.GetSessionId(), TurnId: event.GetTurnId()})
		}
		err = t.duties.observe(t.ctx, event)
	}
	if err != nil {
		t.err = err
		t.Close()
		return nil, err
	}
	if event.GetTurnFinished() != nil {
		t.err = io.EOF
		t.cancel(errSettled)
	}
	return event, nil
}
