package turnkeep

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"google.golang.org/protobuf/proto"

	"turnkeep.example/go/turnkeepv1"
)

// ErrStillIndexing ends [Client.Turns] soon after an upgrade, when some turns would be missing.
var ErrStillIndexing = errors.New("turnkeep: the server is still indexing an older release's turns; ask again soon")

// Turns yields every turn that passes the request's filters, newest first. An error is the last
// thing yielded.
func (c *Client) Turns(ctx context.Context, filters *turnkeepv1.ListTurnsRequest) iter.Seq2[*turnkeepv1.TurnSummary, error] {
	return func(yield func(*turnkeepv1.TurnSummary, error) bool) {
		request := &turnkeepv1.ListTurnsRequest{}
		proto.Merge(request, filters)
		for {
			page, err := c.Runtime().ListTurns(ctx, request)
			if page.GetIncomplete() {
				err = ErrStillIndexing
			}
			if err != nil {
				yield(nil, err)
				return
			}
			for _, turn := range page.GetTurns() {
				if !yield(turn, nil) {
					return
				}
			}
			if request.PageToken = page.GetNextPageToken(); request.PageToken == "" {
				return
			}
		}
	}
}

// Retry is [Client.Run] for a turn that goes on from a failed or interrupted one. An empty turnID
// is the session's last turn. A context_json is only for your own tools: the server has kept the turn's.
func (c *Client) Retry(ctx context.Context, sessionID, turnID string, options ...TurnOption) (*turnkeepv1.AgentResult, error) {
	plan, err := newPlan("", options)
	if err != nil {
		return nil, err
	}
	plan.request.SessionId = sessionID
	request := recast(plan.request, &turnkeepv1.RetryTurnRequest{TurnId: turnID})
	for field := range plan.request.ProtoReflect().Range {
		if name := field.Name(); name != "context_json" && request.ProtoReflect().Descriptor().Fields().ByName(name) == nil {
			return nil, fmt.Errorf("turnkeep: a retry takes no %s: it goes on with what the turn had", name)
		}
	}
	ctx, cancel := until(ctx, c.closing)
	defer cancel(nil)
	ids, err := c.Runtime().RetryTurn(ctx, request)
	if err != nil {
		return nil, err
	}
	result, err := c.wait(ctx, sessionID, ids.GetTurnId())
	for err == nil && !result.GetDone() && !plan.waitsForOthers(result) {
		if err = c.joinTurn(ctx, plan, result).serve(); err == nil {
			result, err = c.wait(ctx, sessionID, ids.GetTurnId())
		}
	}
	return c.outcome(ctx, result, err)
}

// joinTurn reads a turn that no stream of its own started, from where Wait found it.
func (c *Client) joinTurn(ctx context.Context, plan *plan, found *turnkeepv1.AgentResult) *Turn {
	t := c.newTurn(ctx, plan)
	t.reader = c.watcher(t.ctx, &turnkeepv1.WatchRequest{SessionId: found.GetSessionId(), AfterSequence: found.GetLastSequence(), SkipDeltas: true})
	t.reader.onlyTurn = found.GetTurnId()
	// This stands in for the turn's events so far.
	t.reader.ready = []*turnkeepv1.Event{{
		SessionId: found.GetSessionId(),
		TurnId:    found.GetTurnId(),
		Sequence:  found.GetLastSequence(),
		Kind:      &turnkeepv1.Event_StateChanged{StateChanged: &turnkeepv1.StateChanged{State: found.GetState()}},
	}}
	return t
}
