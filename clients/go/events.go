package turnkeep

import (
	"context"
	"io"
	"iter"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"turnkeep.example/go/turnkeepv1"
)

// Watch yields a session's events, across any dropped connection, as [Turn.Events] does. Leaving
// the loop ends the call.
func (c *Client) Watch(ctx context.Context, request *turnkeepv1.WatchRequest) iter.Seq2[*turnkeepv1.Event, error] {
	return func(yield func(*turnkeepv1.Event, error) bool) {
		ctx, cancel := until(ctx, c.closing)
		defer cancel(nil)
		reader := c.watcher(ctx, request)
		each(func() (*turnkeepv1.Event, error) { return reader.next(ctx) })(yield)
	}
}

func (c *Client) watcher(ctx context.Context, request *turnkeepv1.WatchRequest) *reader {
	return newReader(c, request.GetSkipDeltas(), func(cursor int64) (receiver, error) {
		rest := proto.CloneOf(request)
		rest.AfterSequence = max(rest.AfterSequence, cursor)
		rest.BatchEvents = true
		return receive(c.Runtime().Watch(ctx, rest))
	})
}

// each yields what next returns, through its first error, and ends quietly at io.EOF.
func each(next func() (*turnkeepv1.Event, error)) iter.Seq2[*turnkeepv1.Event, error] {
	return func(yield func(*turnkeepv1.Event, error) bool) {
		for {
			event, err := next()
			if err == io.EOF || !yield(event, err) || err != nil {
				return
			}
		}
	}
}

type streamResponse interface {
	GetEvent() *turnkeepv1.Event
	GetEvents() []*turnkeepv1.Event
	GetCursor() int64
}

type receiver func() (streamResponse, error)

func receive[R any](stream grpc.ServerStreamingClient[R], err error) (receiver, error) {
	if err != nil {
		return nil, err
	}
	return func() (streamResponse, error) {
		response, err := stream.Recv()
		return any(response).(streamResponse), err
	}, nil
}

// A reader makes one unbroken stream of events out of any number of connections.
type reader struct {
	client     *Client
	open       func(cursor int64) (receiver, error)
	skipDeltas bool
	onlyTurn   string   // If it is set, the events of other turns are left out.
	receive    receiver // Nil between connections.
	retries    retries
	cursor     int64
	offsets    map[draft]int64     // How many bytes of each open draft were handed over.
	unread     []*turnkeepv1.Event // The rest of the last response. It is read before any rejoin.
	ready      []*turnkeepv1.Event
}

// A draft is one channel of a reply or, with no channel, the arguments of one of its calls.
type draft struct {
	messageID string
	channel   turnkeepv1.DeltaChannel
	call      int32
}

func newReader(c *Client, skipDeltas bool, open func(cursor int64) (receiver, error)) *reader {
	return &reader{client: c, open: open, skipDeltas: skipDeltas, retries: retries{channel: c.channel}, offsets: map[draft]int64{}}
}

func (r *reader) next(ctx context.Context) (*turnkeepv1.Event, error) {
	for len(r.ready) == 0 {
		if ctx.Err() != nil {
			return nil, ended(ctx)
		}
		event, err := r.received()
		if err != nil {
			r.receive = nil
			err = r.retries.wait(ctx, err)
		} else {
			err = r.advance(ctx, event)
		}
		if err != nil {
			return nil, err
		}
	}
	return shift(&r.ready), nil
}

func (r *reader) received() (_ *turnkeepv1.Event, err error) {
	if r.receive == nil {
		if r.receive, err = r.open(r.cursor); err != nil {
			return nil, err
		}
	}
	for len(r.unread) == 0 {
		response, err := r.receive()
		if err != nil {
			return nil, err
		}
		r.cursor, r.unread = max(r.cursor, response.GetCursor()), response.GetEvents()
		if event := response.GetEvent(); event != nil { // An older server ignores batch_events.
			return event, nil
		}
	}
	return shift(&r.unread), nil
}

// shift removes the first event, and lets go of it.
func shift(queue *[]*turnkeepv1.Event) *turnkeepv1.Event {
	event := (*queue)[0]
	(*queue)[0], *queue = nil, (*queue)[1:]
	return event
}

func (r *reader) advance(ctx context.Context, event *turnkeepv1.Event) error {
	if event.GetDelta() != nil || event.GetToolCallDelta() != nil {
		// A draft that is only sent again is no progress, or a flapping server would be retried for ever.
		if r.trim(event) {
			r.retries.progressed()
			r.ready = append(r.ready, event)
		}
		return nil
	}
	r.retries.progressed()
	if event.GetKind() == nil || event.GetHeartbeat() != nil || r.onlyTurn != "" && event.GetTurnId() != r.onlyTurn {
		return nil
	}
	if err := r.client.fill(ctx, event.GetSessionId(), event); err != nil {
		return err
	}
	if message := event.GetAssistantMessage(); message != nil && !r.skipDeltas {
		r.addMissed(event, turnkeepv1.DeltaChannel_DELTA_CHANNEL_REASONING, message.GetReasoning())
		r.addMissed(event, turnkeepv1.DeltaChannel_DELTA_CHANNEL_TEXT, message.GetText())
	}
	for key := range r.offsets {
		if key.messageID == event.GetAssistantMessage().GetMessageId() || key.messageID == event.GetDraftDiscarded().GetMessageId() {
			delete(r.offsets, key)
		}
	}
	r.ready = append(r.ready, event)
	return nil
}

// trim cuts what was handed over before a rejoin. It reports false if nothing is left.
func (r *reader) trim(event *turnkeepv1.Event) bool {
	if call := event.GetToolCallDelta(); call != nil {
		return r.cut(draft{messageID: call.MessageId, call: call.Index}, &call.Arguments, &call.Offset, true)
	}
	delta := event.GetDelta()
	return r.cut(draft{messageID: delta.MessageId, channel: delta.Channel}, &delta.Text, &delta.Offset, false)
}

func (r *reader) cut(key draft, text *string, offset *int64, mayOpenEmpty bool) bool {
	seen, isOpen := r.offsets[key]
	end := *offset + int64(len(*text))
	if seen < *offset || seen >= end && (isOpen || !mayOpenEmpty) {
		return false
	}
	*text, *offset = (*text)[seen-*offset:], seen
	r.offsets[key] = end
	return true
}

// addMissed makes a delta of the part of a finished message that no delta brought.
func (r *reader) addMissed(finished *turnkeepv1.Event, channel turnkeepv1.DeltaChannel, text string) {
	delta := &turnkeepv1.Delta{MessageId: finished.GetAssistantMessage().GetMessageId(), Channel: channel, Text: text}
	event := &turnkeepv1.Event{
		SessionId: finished.GetSessionId(),
		TurnId:    finished.GetTurnId(),
		Time:      finished.GetTime(),
		Kind:      &turnkeepv1.Event_Delta{Delta: delta},
	}
	if r.trim(event) {
		r.ready = append(r.ready, event)
	}
}
