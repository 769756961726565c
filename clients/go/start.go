package turnkeep

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"turnkeep.example/go/turnkeepv1"
)

// Start stores a turn, to run at that time, and does not wait for it. The zero time is now.
func (c *Client) Start(ctx context.Context, task string, at time.Time, options ...TurnOption) (*turnkeepv1.StartResponse, error) {
	plan, err := newPlan(task, options)
	if err != nil {
		return nil, err
	}
	if len(plan.tools) > 0 || plan.approve != nil {
		return nil, errors.New("turnkeep: Start waits for nothing, so it takes no approver, and only workers' tools")
	}
	request := recast(plan.request, &turnkeepv1.StartRequest{})
	if !at.IsZero() {
		request.StartTime = timestamppb.New(at)
	}
	return c.Runtime().Start(ctx, request)
}

// Interrupt ends that turn, or withdraws it if it has not begun. It reports false if it had already ended.
func (c *Client) Interrupt(ctx context.Context, sessionID, turnID, reason string) (bool, error) {
	response, err := c.Runtime().Interrupt(ctx, &turnkeepv1.InterruptRequest{SessionId: sessionID, TurnId: turnID, Reason: reason})
	return response.GetInterrupted(), err
}
