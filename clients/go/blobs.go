package turnkeep

import (
	"context"
	"io"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"turnkeep.example/go/turnkeepv1"
)

// ReadBlob returns an attachment, or a field that was too large to show.
func (c *Client) ReadBlob(ctx context.Context, sessionID, blobID string) ([]byte, error) {
	request := &turnkeepv1.ReadBlobRequest{SessionId: sessionID, BlobId: blobID}
	ctx, cancel := until(ctx, c.channel.closed)
	defer cancel(nil)
	retries := retries{channel: c.channel}
	for {
		var data []byte
		pieces, err := c.Runtime().ReadBlob(ctx, request)
		for err == nil {
			var piece *turnkeepv1.ReadBlobResponse
			piece, err = pieces.Recv()
			data = append(data, piece.GetData()...)
		}
		if err == io.EOF {
			return data, nil
		}
		if err = retries.wait(ctx, err); err != nil {
			return nil, err
		}
	}
}

// fill replaces each preview in the message with the whole text from its blob.
func (c *Client) fill(ctx context.Context, sessionID string, message proto.Message) error {
	texts := map[string]string{} // A result names the same blob in several places.
	for _, large := range largeFields(nil, sessionID, message.ProtoReflect()) {
		id := large.message.Get(large.blobID).String()
		if _, ok := texts[id]; !ok {
			data, err := c.ReadBlob(ctx, large.sessionID, id)
			if err != nil {
				return err
			}
			texts[id] = string(data)
		}
		large.message.Set(large.text, protoreflect.ValueOfString(texts[id]))
		large.message.Clear(large.blobID)
	}
	return nil
}

type largeField struct {
	sessionID    string
	message      protoreflect.Message
	text, blobID protoreflect.FieldDescriptor
}

// largeFields goes by names: X_blob_id holds the whole of X, or of X_json.
func largeFields(found []largeField, sessionID string, message protoreflect.Message) []largeField {
	if event, ok := message.Interface().(*turnkeepv1.Event); ok {
		sessionID = event.GetSessionId() // A subagent's event has its blobs in its own session.
	}
	message.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.Message() == nil:
			if name, ok := strings.CutSuffix(string(field.Name()), "_blob_id"); ok {
				fields := message.Descriptor().Fields()
				text := fields.ByName(protoreflect.Name(name))
				if text == nil {
					text = fields.ByName(protoreflect.Name(name + "_json"))
				}
				if text != nil {
					found = append(found, largeField{sessionID, message, text, field})
				}
			}
		case field.IsList():
			for i := range value.List().Len() {
				found = largeFields(found, sessionID, value.List().Get(i).Message())
			}
		case !field.IsMap():
			found = largeFields(found, sessionID, value.Message())
		}
		return true
	})
	return found
}
