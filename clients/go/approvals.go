package turnkeep

import (
	"context"
	"fmt"

	"turnkeep.example/go/turnkeepv1"
)

// An Approver decides whether a call may run. A turn asks about one call at a time, on another
// goroutine, and cancels the context if the call is decided elsewhere. An error or a panic ends
// the reading of the turn with that error, and the call stays pending.
type Approver func(ctx context.Context, call *turnkeepv1.ToolCall) (Decision, error)

// A Decision answers an approval. The zero value denies.
type Decision struct {
	Allow     bool
	Reason    string // The model is told that of a denial.
	Actor     string // Who decided, for the log.
	Arguments any    // With Allow, sent as JSON in place of the model's. Nil keeps the model's.
}

// Confirm answers a pending approval of any session.
func (c *Client) Confirm(ctx context.Context, sessionID, toolCallID string, decision Decision) error {
	request := &turnkeepv1.ConfirmToolCallRequest{
		SessionId:  sessionID,
		ToolCallId: toolCallID,
		Allow:      &decision.Allow,
		Reason:     decision.Reason,
		Actor:      decision.Actor,
	}
	var err error
	if decision.Arguments != nil {
		if request.ArgumentsJson, err = jsonText(decision.Arguments); err != nil {
			return fmt.Errorf("turnkeep: the decision's arguments: %w", err)
		}
	}
	_, err = c.Runtime().ConfirmToolCall(ctx, request)
	return err
}

func (d *duties) ask(ctx context.Context, sessionID string, call *turnkeepv1.ToolCall) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("turnkeep: the approver panicked: %v", cause)
		} else if ctx.Err() != nil {
			err = nil // The question is no longer open.
		}
	}()
	if err := d.client.fill(ctx, sessionID, call); err != nil || ctx.Err() != nil {
		return err
	}
	decision, err := d.plan.approve(ctx, call)
	if err != nil {
		return fmt.Errorf("turnkeep: the approver: %w", err)
	}
	return d.client.Confirm(ctx, sessionID, call.GetId(), decision)
}
