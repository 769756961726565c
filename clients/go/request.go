package turnkeep

import (
	"cmp"
	"crypto/rand"
	"errors"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"turnkeep.example/go/turnkeepv1"
)

// A TurnOption configures [Client.Run] or [Client.Stream].
//
// A turn keeps its session's config unless it has [WithConfig], [WithModel], [WithSystemPrompt],
// [WithRequireApproval] or [WithTools]. Any of those replaces the whole config, so pass the same
// set on each turn.
type TurnOption func(*plan)

// A plan is a turn's request, and what the client is to do for that turn.
type plan struct {
	request  *turnkeepv1.RunStreamRequest
	offered  []*Tool
	handlers []*Tool
	approve  Approver
	tools    map[string]*Tool // Those that run here, by name.
}

// WithRequest sets any field of the request, such as attachments, labels, on_busy, context_json
// or abort_on_cancel. Set fields override those of earlier options, and lists add up.
func WithRequest(fields *turnkeepv1.RunStreamRequest) TurnOption {
	return func(p *plan) { proto.Merge(p.request, fields) }
}

// WithSessionID makes this the next turn of that session.
func WithSessionID(id string) TurnOption {
	return WithRequest(&turnkeepv1.RunStreamRequest{SessionId: id})
}

// WithSessionKey names the session by your own key, and makes it on first use.
func WithSessionKey(key string) TurnOption {
	return WithRequest(&turnkeepv1.RunStreamRequest{SessionKey: key})
}

// WithRequestID replaces the random request_id, so that a restart of your program can attach to
// the same turn.
func WithRequestID(id string) TurnOption {
	return WithRequest(&turnkeepv1.RunStreamRequest{RequestId: id})
}

// WithConfig sets any field of the agent's config. It merges as [WithRequest] does.
func WithConfig(config *turnkeepv1.AgentConfig) TurnOption {
	return WithRequest(&turnkeepv1.RunStreamRequest{Config: config})
}

// WithModel chooses the model, as "provider:name".
func WithModel(model string) TurnOption {
	return WithConfig(&turnkeepv1.AgentConfig{Model: &model})
}

// WithSystemPrompt sets the instructions that precede the conversation.
func WithSystemPrompt(prompt string) TurnOption {
	return WithConfig(&turnkeepv1.AgentConfig{SystemPrompt: &prompt})
}

// WithRequireApproval makes calls to these tools, by name or glob, wait for a decision.
func WithRequireApproval(names ...string) TurnOption {
	return WithConfig(&turnkeepv1.AgentConfig{RequireApproval: names})
}

// WithTools offers tools to the model, and runs their calls. A tool with a queue is only offered:
// a worker runs it.
func WithTools(tools ...*Tool) TurnOption {
	return func(p *plan) { p.offered = append(p.offered, tools...) }
}

// WithHandlers runs calls to tools without offering them: those that a named agent, a subagent or
// the session's config already declares.
func WithHandlers(tools ...*Tool) TurnOption {
	return func(p *plan) { p.handlers = append(p.handlers, tools...) }
}

// WithApprover answers the turn's approvals. Without it they are left for someone else.
func WithApprover(approve Approver) TurnOption {
	return func(p *plan) { p.approve = approve }
}

func newPlan(task string, options []TurnOption) (*plan, error) {
	p := &plan{request: &turnkeepv1.RunStreamRequest{Task: task}}
	for _, option := range options {
		option(p)
	}
	p.request.RequestId = cmp.Or(p.request.RequestId, rand.Text())
	var err error
	if p.tools, err = toolsByName(slices.Concat(p.offered, p.handlers)); err != nil {
		return nil, err
	}
	for _, tool := range p.offered {
		WithConfig(&turnkeepv1.AgentConfig{ClientTools: []*turnkeepv1.ToolSpec{tool.Spec}})(p)
		if tool.Spec.GetQueue() != "" {
			delete(p.tools, tool.Spec.GetName())
		}
	}
	if p.request.GetOnBusy() == turnkeepv1.OnBusy_ON_BUSY_STEER && (len(p.tools) > 0 || p.approve != nil) {
		return nil, errors.New("turnkeep: a message that steers takes no tools or approver: its turn has a caller")
	}
	return p, nil
}

// recast gives a request the fields of the same name in another.
func recast[M proto.Message](from proto.Message, into M) M {
	target := into.ProtoReflect()
	from.ProtoReflect().Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		if same := target.Descriptor().Fields().ByName(field.Name()); same != nil {
			target.Set(same, value)
		}
		return true
	})
	return into
}
