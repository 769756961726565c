package turnkeep

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"turnkeep.example/go/turnkeepv1"
)

// A Tool is a function that the model may call. Make one with [NewTool].
type Tool struct {
	// Spec is what the server is told. Before the tool is first used, you may change it: to set a
	// timeout, say, Sequential, or a schema of your own.
	Spec *turnkeepv1.ToolSpec

	call    func(ctx context.Context, argumentsJSON string) (any, error)
	invalid error
}

// NewTool makes a tool of a function whose arguments are a struct, or a map.
//
// The schema comes from that type, as [jsonschema.For] describes: a field is named by its json
// tag, described by its jsonschema tag, and required unless it has omitempty or omitzero. A type
// that has no schema is reported when the tool is used.
//
// A returned string or [*turnkeepv1.ToolResult] is sent as it is, and anything else as JSON. An
// error or a panic becomes an error result, and the turn goes on. Calls run side by side. The
// context ends when the call no longer needs an answer; [CallFromContext] tells which call it is.
func NewTool[Arguments, Result any](name, description string, function func(context.Context, Arguments) (Result, error)) *Tool {
	tool := &Tool{Spec: &turnkeepv1.ToolSpec{Name: name, Description: description}}
	tool.Spec.InputSchemaJson, tool.invalid = schemaOf[Arguments]()
	tool.call = func(ctx context.Context, argumentsJSON string) (any, error) {
		var arguments Arguments
		decoder := json.NewDecoder(strings.NewReader(cmp.Or(argumentsJSON, "{}")))
		decoder.UseNumber() // In a field of type any, a float64 would round large integers.
		if err := decoder.Decode(&arguments); err != nil {
			return nil, fmt.Errorf("the arguments do not fit the tool: %w", err)
		}
		return function(ctx, arguments)
	}
	return tool
}

// OnQueue returns a copy of the tool whose calls go to the workers of that queue.
func (t *Tool) OnQueue(queue string) *Tool {
	queued := *t
	queued.Spec = proto.CloneOf(t.Spec)
	queued.Spec.Queue = queue
	return &queued
}

// CallInfo tells a tool which call it is answering.
type CallInfo struct {
	Call        *turnkeepv1.ToolCall // Its Id is never used twice, so it serves as an idempotency key.
	SessionID   string
	ContextJSON string // The context_json of the turn's request.
	UserID      string // The session's end user, for a worker. A caller's own tool is told the request's.
}

type callKey struct{}

// CallFromContext returns the call that a tool's context belongs to.
func CallFromContext(ctx context.Context) (CallInfo, bool) {
	info, ok := ctx.Value(callKey{}).(CallInfo)
	return info, ok
}

func schemaOf[Arguments any]() (string, error) {
	schema, err := jsonschema.For[Arguments](nil)
	if err != nil {
		return "", err
	}
	if schema.Properties != nil { // A pointer to a struct would also allow null.
		schema.Type, schema.Types = "object", nil
	}
	if schema.Type != "object" {
		return "", fmt.Errorf("its arguments must be a struct or a map, not %T", *new(Arguments))
	}
	return jsonText(schema)
}

func toolsByName(tools []*Tool) (map[string]*Tool, error) {
	byName := make(map[string]*Tool, len(tools))
	for _, tool := range tools {
		if tool == nil || tool.call == nil {
			return nil, errors.New("turnkeep: a tool must come from NewTool")
		}
		name := tool.Spec.GetName()
		if tool.invalid != nil {
			return nil, fmt.Errorf("turnkeep: tool %q: %w", name, tool.invalid)
		}
		if byName[name] != nil {
			return nil, fmt.Errorf("turnkeep: two tools are named %q", name)
		}
		byName[name] = tool
	}
	return byName, nil
}

// invoke runs a tool, once prepare has made its arguments whole. It returns nil if the call was
// settled, and the tool did not begin or gave up. A nil tool is answered with an error.
func (c *Client) invoke(ctx context.Context, tool *Tool, info CallInfo, prepare func(context.Context) error) (result *turnkeepv1.ToolResult) {
	if tool == nil {
		content := fmt.Sprintf("The tool %q did not run: the program that was asked has no function for it.", info.Call.GetName())
		return &turnkeepv1.ToolResult{Content: content, IsError: true}
	}
	defer func() {
		if cause := recover(); cause != nil {
			slog.Error("turnkeep: a tool panicked", "tool", info.Call.GetName(), "stack", string(debug.Stack()))
			result = &turnkeepv1.ToolResult{Content: fmt.Sprint("panic: ", cause), IsError: true}
		}
		if result != nil { // Protobuf refuses text that is not UTF-8.
			result.Content = strings.ToValidUTF8(result.Content, "\uFFFD")
		}
	}()
	var value any
	err := prepare(ctx)
	if context.Cause(ctx) == errSettled {
		return nil
	}
	if err != nil {
		err = fmt.Errorf("the tool did not run, since its arguments could not be read: %w", err)
	} else if value, err = tool.call(context.WithValue(ctx, callKey{}, info), info.Call.GetArgumentsJson()); err == nil {
		result, err = resultOf(value)
	}
	switch {
	case err == nil:
		return result
	case context.Cause(ctx) == errSettled:
		return nil
	case ctx.Err() != nil:
		err = fmt.Errorf("the tool was cancelled, and may have done part of its work: %w", err)
	}
	return &turnkeepv1.ToolResult{Content: err.Error(), IsError: true}
}

func resultOf(value any) (*turnkeepv1.ToolResult, error) {
	result := &turnkeepv1.ToolResult{}
	var err error
	switch value := value.(type) {
	case nil:
	case string:
		result.Content = value
	case *turnkeepv1.ToolResult:
		proto.Merge(result, value)
	default:
		if result.Content, err = jsonText(value); err != nil {
			err = fmt.Errorf("the tool ran, but its result is not JSON: %w", err)
		}
	}
	return result, err
}

func jsonText(value any) (string, error) {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return strings.TrimSuffix(text.String(), "\n"), err
}

// deliver sends a result. If the server refuses its content, the model is told that instead.
func deliver(result *turnkeepv1.ToolResult, send func(*turnkeepv1.ToolResult) error) error {
	err := send(result)
	if code := status.Code(err); code == codes.InvalidArgument || code == codes.ResourceExhausted {
		content := "The tool ran, but its result could not be stored: " + status.Convert(err).Message()
		err = send(&turnkeepv1.ToolResult{Content: content, IsError: true})
	}
	if overtaken(err) {
		return nil
	}
	return err
}
