package turnkeep

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"turnkeep.example/go/turnkeepv1"
)

// ErrClosed is the cause of a [CallError] when the client or the turn was closed.
var ErrClosed = errors.New("closed by the caller")

// ErrDraftDiscarded ends [Turn.Text] when it gave part of a reply that was then written differently.
var ErrDraftDiscarded = errors.New("turnkeep: the text so far ends with a draft that the model has replaced. " +
	"The turn goes on: call Result for its answer, or read TextWithDiscards to take drafts back")

// A CallError says that a call was refused or did not complete. A turn that was admitted goes on.
//
// If the context ended the call, [errors.Is] finds the context's error in it.
type CallError struct {
	Code       codes.Code             // Unavailable: no server answered through every retry.
	Reason     turnkeepv1.ErrorReason // Unspecified if the server gave none that this client knows.
	Message    string                 // What was wrong, in the server's words.
	Field      string                 // The request's field at fault, if any.
	RetryAfter time.Duration          // How long the server asks you to wait, if it does.

	status *status.Status
	cause  error // Set if this side ended the call.
}

func (e *CallError) Error() string { return fmt.Sprintf("turnkeep: %s (%s)", e.Message, e.Code) }

func (e *CallError) Unwrap() error { return e.cause }

// GRPCStatus makes the error work with [status.FromError] and [status.Code].
func (e *CallError) GRPCStatus() *status.Status {
	if e.status != nil {
		return e.status
	}
	return status.New(e.Code, e.Message)
}

// A TurnError says that a turn ended as failed. Its session takes new messages.
type TurnError struct {
	// Result.Error has the reason, and whether the same turn may succeed later.
	Result *turnkeepv1.AgentResult
}

func (e *TurnError) Error() string {
	return "turnkeep: the turn failed: " + e.Result.GetError().GetMessage()
}

func turnFailure(result *turnkeepv1.AgentResult) error {
	if result.GetState() == turnkeepv1.AgentState_AGENT_STATE_FAILED {
		return &TurnError{Result: result}
	}
	return nil
}

func fromStatus(err error) *CallError {
	answer := status.Convert(err)
	failure := &CallError{Code: answer.Code(), Message: answer.Message(), status: answer}
	if failure.Code == codes.DeadlineExceeded { // The server may notice it before the context does.
		failure.cause = context.DeadlineExceeded
	}
	for _, detail := range answer.Details() {
		switch detail := detail.(type) {
		case *errdetails.ErrorInfo:
			if detail.GetDomain() == "turnkeep" {
				failure.Reason = turnkeepv1.ErrorReason(turnkeepv1.ErrorReason_value[detail.GetReason()])
			}
		case *errdetails.BadRequest:
			if violations := detail.GetFieldViolations(); len(violations) > 0 {
				failure.Field = violations[0].GetField()
			}
		case *errdetails.RetryInfo:
			failure.RetryAfter = detail.GetRetryDelay().AsDuration()
		}
	}
	return failure
}

// A jobFailure is why a tool or an approval that ran in the background ended its turn's stream.
type jobFailure struct{ error }

// ended is the error of a call whose context has ended.
func ended(ctx context.Context) error {
	cause := context.Cause(ctx)
	if failure, ok := cause.(jobFailure); ok {
		return failure.error
	}
	code := status.FromContextError(ctx.Err()).Code()
	return &CallError{Code: code, Message: cause.Error(), cause: errors.Join(ctx.Err(), cause)}
}

// overtaken reports whether someone else, or a deadline, settled a call before this answer did.
func overtaken(err error) bool {
	failure, ok := errors.AsType[*CallError](err)
	if !ok {
		return false
	}
	switch failure.Reason {
	case turnkeepv1.ErrorReason_ERROR_REASON_TOOL_CALL_SETTLED,
		turnkeepv1.ErrorReason_ERROR_REASON_TOOL_RESULT_CONFLICT,
		turnkeepv1.ErrorReason_ERROR_REASON_DECISION_CONFLICT,
		turnkeepv1.ErrorReason_ERROR_REASON_SESSION_STOPPED,
		turnkeepv1.ErrorReason_ERROR_REASON_SESSION_NOT_FOUND,
		turnkeepv1.ErrorReason_ERROR_REASON_STALE_WORKER_TOKEN:
		return true
	}
	return false
}
