package turnkeep

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"turnkeep.example/go/turnkeepv1"
)

const (
	rememberedCalls = 16384
	// How long Close lets a finished tool try to send its result.
	answerGrace = 5 * time.Second
)

// errSettled cancels work on a call that needs no answer any more.
var errSettled = errors.New("the call was settled")

// claims holds the calls that a client has begun, so that a second reader of a turn runs none again.
type claims struct {
	mu          sync.Mutex
	recent, old map[string]bool
}

func (c *claims) take(callID string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.recent[callID] || c.old[callID] {
		return false
	}
	if c.recent == nil || len(c.recent) >= rememberedCalls {
		c.recent, c.old = map[string]bool{}, c.recent
	}
	c.recent[callID] = true
	return true
}

// duties runs one turn's tools and asks for its approvals. Events only prompt a look at Status,
// since a replayed request may be long settled.
type duties struct {
	client *Client
	plan   *plan
	stop   context.CancelCauseFunc // Ends the turn's stream.

	watchesOthers  bool // Whether to keep waitsForOthers up to date.
	waitsForOthers bool
	lookedThrough  int64
	running        map[string]context.CancelCauseFunc
	asking         map[string]context.CancelCauseFunc
	lastQuestion   chan struct{} // Closed once it is answered.
}

func newDuties(c *Client, plan *plan, stop context.CancelCauseFunc) *duties {
	return &duties{
		client: c, plan: plan, stop: stop,
		running: map[string]context.CancelCauseFunc{},
		asking:  map[string]context.CancelCauseFunc{},
	}
}

func (d *duties) observe(ctx context.Context, event *turnkeepv1.Event) error {
	look := d.watchesOthers
	switch kind := event.GetKind().(type) {
	case *turnkeepv1.Event_UserMessage: // A stream that starts at an answer has missed what came before.
		look = kind.UserMessage.GetToolCallId() != ""
	case *turnkeepv1.Event_ToolRequested:
		look = look || d.answers(kind.ToolRequested.GetCall())
	case *turnkeepv1.Event_ApprovalRequested:
		look = look || d.plan.approve != nil
	case *turnkeepv1.Event_ApprovalDecided:
		settle(d.asking, kind.ApprovalDecided.GetCall().GetId())
	case *turnkeepv1.Event_ToolFinished:
		settle(d.asking, kind.ToolFinished.GetResult().GetToolCallId())
		settle(d.running, kind.ToolFinished.GetResult().GetToolCallId())
	case *turnkeepv1.Event_StateChanged:
		look = look && kind.StateChanged.GetState() != turnkeepv1.AgentState_AGENT_STATE_RUNNING
	default:
		return nil
	}
	if !look || event.GetSequence() <= d.lookedThrough {
		return nil
	}
	return d.startPending(ctx, event.GetSessionId(), event.GetTurnId())
}

// answers reports whether the call is this reader's. A stream whose options were merged also
// declines a call to a tool of an earlier turn, for which it would otherwise wait in vain.
func (d *duties) answers(call *turnkeepv1.ToolCall) bool {
	declines := d.plan.inheritsTools && !d.watchesOthers && call.GetOriginSessionId() == ""
	return d.plan.runs(call) || declines && !isQuestion(call)
}

func settle(jobs map[string]context.CancelCauseFunc, callID string) {
	if cancel := jobs[callID]; cancel != nil {
		cancel(errSettled)
		delete(jobs, callID)
	}
}

func (d *duties) startPending(ctx context.Context, sessionID, turnID string) error {
	status, err := d.client.Runtime().Status(ctx, &turnkeepv1.StatusRequest{SessionId: sessionID})
	if err != nil {
		return err
	}
	session := withoutBackground(status.GetSession())
	d.lookedThrough = session.GetLastSequence()
	if session.GetTurnId() != turnID {
		return nil
	}
	d.waitsForOthers = d.plan.waitsForOthers(session)
	for _, call := range session.GetPendingToolCalls() {
		if d.answers(call) && d.client.claims.take(call.GetId()) {
			info := CallInfo{Call: call, SessionID: sessionID, ContextJSON: d.plan.request.GetContextJson(), UserID: d.plan.request.GetUserId()}
			d.running[call.GetId()] = d.start(ctx, func(ctx context.Context) error { return d.runTool(ctx, info) })
		}
	}
	for _, call := range session.GetPendingApprovals() {
		if d.plan.approve != nil && d.asking[call.GetId()] == nil {
			before, answered := d.lastQuestion, make(chan struct{})
			d.lastQuestion = answered
			d.asking[call.GetId()] = d.start(ctx, func(ctx context.Context) error {
				defer close(answered)
				if before != nil {
					<-before
				}
				return d.ask(ctx, sessionID, call)
			})
		}
	}
	return nil
}

// start runs a job beside the stream, which ends with the job's error.
func (d *duties) start(ctx context.Context, job func(context.Context) error) context.CancelCauseFunc {
	ctx, cancel := context.WithCancelCause(ctx)
	d.client.spawn(func() {
		defer cancel(nil)
		if err := job(ctx); err != nil && !overtaken(err) {
			d.stop(jobFailure{err})
		}
	})
	return cancel
}

func (d *duties) runTool(ctx context.Context, info CallInfo) error {
	result := d.client.invoke(ctx, d.plan.tools[info.Call.GetName()], info, func(ctx context.Context) error {
		return d.client.fill(ctx, info.SessionID, info.Call)
	})
	if result == nil {
		return nil
	}
	// What the tool did has happened, so its result is sent even if no one reads the turn any more.
	sending, cancel := linger(ctx, d.client.closing, answerGrace)
	defer cancel()
	err := deliver(result, func(result *turnkeepv1.ToolResult) error {
		result.ToolCallId = info.Call.GetId()
		request := &turnkeepv1.SubmitToolResultRequest{SessionId: info.SessionID, Results: []*turnkeepv1.ToolResult{result}}
		_, err := d.client.Runtime().SubmitToolResult(sending, request)
		return err
	})
	if err != nil && ctx.Err() != nil {
		warnUnsent(info, err)
		return nil
	}
	return err
}

func warnUnsent(info CallInfo, err error) {
	slog.Warn("turnkeep: a tool's result could not be sent", "session_id", info.SessionID, "tool_call_id", info.Call.GetId(), "error", err)
}

func (p *plan) runs(call *turnkeepv1.ToolCall) bool {
	return p.tools[call.GetName()] != nil && !isQuestion(call)
}

func isQuestion(call *turnkeepv1.ToolCall) bool { return call.GetQuestion() != "" }

// withoutBackground takes out the calls that outlast their turn, and so its reader.
func withoutBackground(session *turnkeepv1.Session) *turnkeepv1.Session {
	if session != nil {
		session.PendingToolCalls = slices.DeleteFunc(session.PendingToolCalls, (*turnkeepv1.ToolCall).GetBackground)
		session.PendingApprovals = slices.DeleteFunc(session.PendingApprovals, (*turnkeepv1.ToolCall).GetBackground)
	}
	return session
}

// A standing is a Session or an AgentResult.
type standing interface {
	GetState() turnkeepv1.AgentState
	GetPendingToolCalls() []*turnkeepv1.ToolCall
	GetPendingApprovals() []*turnkeepv1.ToolCall
}

// waitsForOthers reports whether the turn waits, and only for what this client cannot give.
func (p *plan) waitsForOthers(turn standing) bool {
	if slices.ContainsFunc(turn.GetPendingToolCalls(), p.runs) {
		return false
	}
	if len(turn.GetPendingApprovals()) > 0 {
		return p.approve == nil
	}
	return len(turn.GetPendingToolCalls()) > 0 || turn.GetState() == turnkeepv1.AgentState_AGENT_STATE_PAUSED
}

// needsAPerson reports whether that turn waits for an approval, an answer or a Resume. A result needs nobody.
func needsAPerson(session *turnkeepv1.Session, turnID string) bool {
	session = withoutBackground(session)
	isHeld := len(session.GetPendingApprovals()) > 0 || session.GetState() == turnkeepv1.AgentState_AGENT_STATE_PAUSED
	asks := slices.ContainsFunc(session.GetPendingToolCalls(), isQuestion)
	return (isHeld || asks) && session.GetTurnId() == turnID
}
