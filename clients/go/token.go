package turnkeep

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"

	"turnkeep.example/go/turnkeepv1"
)

// A long wait may outlast several tokens, but a source that gives only expired ones must fail.
const mostRenewalsInARow = 20

// A token is fixed, or else comes from a source, which is asked again once the server refuses it.
type token struct {
	source func(context.Context) (string, error)
	value  atomic.Pointer[string]
}

func (t *token) set(given string) (string, error) {
	given = strings.TrimSpace(given)
	if strings.ContainsFunc(given, func(r rune) bool { return r < ' ' || r > '~' }) {
		return "", errors.New("turnkeep: the token has characters that a header cannot carry")
	}
	t.value.Store(&given)
	return given, nil
}

func (t *token) get(ctx context.Context) (string, error) {
	if value := t.value.Load(); value != nil {
		return *value, nil
	}
	given, err := t.source(ctx)
	if err != nil {
		return "", err
	}
	return t.set(given)
}

// renews reports whether to try again with another token. One that expired long ago is unknown by
// now, but a second unknown one is simply wrong.
func (t *token) renews(err error, renewals int) bool {
	failure, ok := errors.AsType[*CallError](err)
	if !ok || t.source == nil || renewals >= mostRenewalsInARow {
		return false
	}
	isUnknown := failure.Reason == turnkeepv1.ErrorReason_ERROR_REASON_TOKEN_INVALID && renewals == 0
	if !isUnknown && failure.Reason != turnkeepv1.ErrorReason_ERROR_REASON_TOKEN_EXPIRED {
		return false
	}
	t.value.Store(nil)
	return true
}
