package turnkeep

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"turnkeep.example/go/turnkeepv1"
)

// A TurnOption configures [Client.Run], [Client.Stream] or [Client.Retry].
//
// [WithAgent], [WithModel], [WithSystemPrompt], [WithRequireApproval] and [WithTools] change only
// what they name in the session's config. [WithConfig] replaces it whole, and they then apply on top
// of that.
type TurnOption func(*plan)

// A plan is a turn's request, and what the client is to do for that turn.
type plan struct {
	request       *turnkeepv1.RunStreamRequest
	changes       *turnkeepv1.AgentConfig // What the options that name one field have set.
	offered       []*Tool
	handlers      []*Tool
	approve       Approver
	tools         map[string]*Tool // Those that run here, by name.
	inheritsTools bool             // Whether the merged config may hold tools that no one is there to run.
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

// WithUserID says which end user a new session belongs to. One that exists must be theirs already.
func WithUserID(id string) TurnOption {
	return WithRequest(&turnkeepv1.RunStreamRequest{UserId: id})
}

// WithRequestID replaces the random request_id, so that a restart of your program can attach to
// the same turn.
func WithRequestID(id string) TurnOption {
	return WithRequest(&turnkeepv1.RunStreamRequest{RequestId: id})
}

// WithInstructions adds to the agent's prompt for this turn alone.
func WithInstructions(instructions string) TurnOption {
	return WithRequest(&turnkeepv1.RunStreamRequest{Instructions: instructions})
}

// WithPriority sets the turn's priority. A low one gives way to the others, as a batch should.
func WithPriority(priority turnkeepv1.Priority) TurnOption {
	return WithRequest(&turnkeepv1.RunStreamRequest{Priority: priority})
}

// WithConfig replaces the session's whole config. To change only the fields that it sets, also set
// MergeConfig in [WithRequest].
func WithConfig(config *turnkeepv1.AgentConfig) TurnOption {
	return WithRequest(&turnkeepv1.RunStreamRequest{Config: config})
}

// WithAgent chooses one of the server's named agents.
func WithAgent(id string) TurnOption {
	return func(p *plan) { p.changes.AgentId = &id }
}

// WithModel chooses the model, as "provider:name".
func WithModel(model string) TurnOption {
	return func(p *plan) { p.changes.Model = &model }
}

// WithSystemPrompt sets the instructions that precede the conversation.
func WithSystemPrompt(prompt string) TurnOption {
	return func(p *plan) { p.changes.SystemPrompt = &prompt }
}

// WithRequireApproval makes calls to these tools, by name or glob, wait for a decision.
func WithRequireApproval(names ...string) TurnOption {
	return func(p *plan) { p.changes.RequireApproval = append(p.changes.RequireApproval, names...) }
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
	p := &plan{request: &turnkeepv1.RunStreamRequest{Task: task}, changes: &turnkeepv1.AgentConfig{}}
	for _, option := range options {
		option(p)
	}
	p.request.RequestId = cmp.Or(p.request.RequestId, rand.Text())
	var err error
	if p.tools, err = toolsByName(slices.Concat(p.offered, p.handlers)); err != nil {
		return nil, err
	}
	for _, tool := range p.offered {
		p.changes.ClientTools = append(p.changes.ClientTools, tool.Spec)
		if tool.Spec.GetQueue() != "" {
			delete(p.tools, tool.Spec.GetName())
		} else if tool.Spec.GetBackground() {
			return nil, fmt.Errorf("turnkeep: %s: a background call outlasts its turn; give it a queue", tool.Spec.GetName())
		}
	}
	p.applyChanges()
	if p.request.GetOnBusy() == turnkeepv1.OnBusy_ON_BUSY_STEER && (len(p.tools) > 0 || p.approve != nil) {
		return nil, errors.New("turnkeep: a message that steers takes no tools or approver: its turn has a caller")
	}
	return p, nil
}

// applyChanges puts them on top of the request's config or, if it has none, has the server put them
// on top of the session's.
func (p *plan) applyChanges() {
	if proto.Size(p.changes) == 0 {
		return
	}
	if p.request.Config == nil {
		p.request.Config, p.request.MergeConfig = &turnkeepv1.AgentConfig{}, true
		continues := p.request.SessionId != "" || p.request.SessionKey != ""
		p.inheritsTools = len(p.offered) > 0 || continues && p.changes.AgentId == nil
	}
	for _, tool := range p.changes.ClientTools {
		p.request.Config.ClientTools = slices.DeleteFunc(p.request.Config.ClientTools,
			func(declared *turnkeepv1.ToolSpec) bool { return declared.GetName() == tool.GetName() })
	}
	proto.Merge(p.request.Config, p.changes)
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
