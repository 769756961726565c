package turnkeep

import (
	"context"
	"iter"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"turnkeep.example/go/turnkeepv1"
)

// Feed yields the responses of WatchFeed, across any dropped connection. Some have only a cursor.
// An error is the last thing yielded, and leaving the loop ends the call.
func (c *Client) Feed(ctx context.Context, request *turnkeepv1.WatchFeedRequest) iter.Seq2[*turnkeepv1.WatchFeedResponse, error] {
	return func(yield func(*turnkeepv1.WatchFeedResponse, error) bool) {
		ctx, cancel := until(ctx, c.closing)
		defer cancel(nil)
		rest := &turnkeepv1.WatchFeedRequest{}
		proto.Merge(rest, request)
		retries := retries{channel: c.channel}
		for {
			stream, err := c.Runtime().WatchFeed(ctx, proto.CloneOf(rest))
			for err == nil {
				var response *turnkeepv1.WatchFeedResponse
				if response, err = stream.Recv(); err != nil {
					break
				}
				retries.progressed()
				rest.Cursor = response.GetCursor()
				// A session that was released since its event was sent leaves the previews.
				if err := c.fill(ctx, "", response); err != nil && status.Code(err) != codes.NotFound {
					yield(nil, err)
					return
				}
				if !yield(response, nil) {
					return
				}
			}
			if err = retries.wait(ctx, err); err != nil {
				yield(nil, err)
				return
			}
		}
	}
}
