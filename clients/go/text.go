package turnkeep

import (
	"iter"

	"turnkeep.example/go/turnkeepv1"
)

// A Piece is a change to the text so far.
type Piece struct {
	Text string // More text.
	// If above 0, a reply is being begun again: remove this many bytes from the end of the text.
	// Only [Turn.TextWithDiscards] sets it.
	Discard int
}

// Text yields the text of the turn's replies, with a blank line between two. If the turn fails, it
// ends with a [*TurnError].
//
// It never joins two drafts. When a reply is begun again, it goes on silently if the new one
// repeats what was yielded, and otherwise ends with [ErrDraftDiscarded].
func (t *Turn) Text() iter.Seq2[Piece, error] { return t.pieces(false) }

// TextWithDiscards is [Turn.Text] for a reader that can take text back. When a reply is begun
// again, a piece's Discard says how much.
func (t *Turn) TextWithDiscards() iter.Seq2[Piece, error] { return t.pieces(true) }

func (t *Turn) pieces(canDiscard bool) iter.Seq2[Piece, error] {
	return func(yield func(Piece, error) bool) {
		if t.text.diverged {
			yield(Piece{}, ErrDraftDiscarded)
			return
		}
		for event, err := range t.Events() {
			var piece Piece
			if err == nil {
				piece, err = t.text.advance(event, canDiscard)
			}
			if (piece != Piece{} || err != nil) && (!yield(piece, err) || err != nil) {
				return
			}
		}
	}
}

// A transcript turns a turn's events into the text to show.
type transcript struct {
	shown    []byte // What the reader has of the open reply, with the blank line before it.
	written  int    // The length of the open draft, which is less while it repeats a discarded one.
	follows  bool   // Whether an earlier reply had text.
	diverged bool
}

func (t *transcript) advance(event *turnkeepv1.Event, canDiscard bool) (piece Piece, err error) {
	switch kind := event.GetKind().(type) {
	case *turnkeepv1.Event_Delta:
		if kind.Delta.GetChannel() == turnkeepv1.DeltaChannel_DELTA_CHANNEL_TEXT {
			piece.Text = t.write(kind.Delta.GetText())
		}
	case *turnkeepv1.Event_DraftDiscarded:
		t.written = 0
		if canDiscard {
			piece.Discard, t.shown = len(t.shown), nil
		}
	case *turnkeepv1.Event_AssistantMessage:
		if !kind.AssistantMessage.GetPartial() { // Or the turn ends next, and a failure says more.
			t.endReply()
		}
	case *turnkeepv1.Event_TurnFinished:
		if err := turnFailure(kind.TurnFinished.GetResult()); err != nil {
			return Piece{}, err
		}
		t.endReply()
	}
	if t.diverged {
		return Piece{}, ErrDraftDiscarded
	}
	return piece, nil
}

// write adds to the open draft, and returns the part that the reader does not have yet.
func (t *transcript) write(text string) string {
	if t.follows && t.written == 0 {
		text = "\n\n" + text
	}
	repeated := min(len(text), len(t.shown)-t.written)
	t.diverged = text[:repeated] != string(t.shown[t.written:t.written+repeated])
	t.shown = append(t.shown, text[repeated:]...)
	t.written += len(text)
	return text[repeated:]
}

func (t *transcript) endReply() {
	*t = transcript{follows: t.follows || t.written > 0, diverged: t.written < len(t.shown)}
}
