// The scenario program for Go: scenario ADDRESS SCENARIO [ARG]. See test_scenarios.py.
package main

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"log"
	"os"
	"os/signal"
	"runtime"
	"runtime/pprof"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	turnkeep "turnkeep.example/go"
	"turnkeep.example/go/turnkeepv1"
)

type line = map[string]any

var printing sync.Mutex

func say(fields line) {
	printing.Lock()
	defer printing.Unlock()
	check(json.NewEncoder(os.Stdout).Encode(fields))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func tool[A, R any](name string, function func(context.Context, A) R) *turnkeep.Tool {
	return turnkeep.NewTool(name, "", func(ctx context.Context, arguments A) (R, error) {
		say(line{"ran": name, "arguments": string(must(json.Marshal(arguments)))})
		return function(ctx, arguments), nil
	})
}

type pair struct {
	A int64 `json:"a"`
	B int64 `json:"b"`
}

type measured struct {
	Text string `json:"text"`
}

var (
	add   = tool("add", func(_ context.Context, in pair) int64 { return in.A + in.B })
	tools = []*turnkeep.Tool{
		add,
		tool("boom", func(context.Context, struct{}) string { panic("boom") }),
		tool("big", func(context.Context, struct{}) string { return strings.Repeat("x", 5<<20) }),
		tool("size", func(_ context.Context, in measured) int { return len(in.Text) }),
		tool("gate", gate),
	}
)

func gate(ctx context.Context, _ struct{}) string {
	if os.Args[2] == "worker" {
		<-ctx.Done()
		say(line{"cancelled": true})
	} else {
		must(bufio.NewReader(os.Stdin).ReadString('\n'))
	}
	return "opened"
}

func report(result *turnkeepv1.AgentResult, err error) {
	if failure, ok := errors.AsType[*turnkeep.CallError](err); ok {
		reason := ""
		if failure.Reason != 0 {
			reason = failure.Reason.String()
		}
		say(line{"error": line{"code": code.Code(failure.Code).String(), "reason": reason, "message": failure.Message}})
		return
	}
	if failure, ok := errors.AsType[*turnkeep.TurnError](err); ok {
		result, err = failure.Result, nil
	}
	check(err)
	say(line{"result": line{"state": result.State.String(), "output": result.Output, "session_id": result.SessionId, "blocked_by": result.BlockedByTurnId}})
}

func show(turn *turnkeep.Turn, afterText func()) {
	for piece, err := range turn.TextWithDiscards() {
		switch {
		case err != nil:
			report(nil, err)
			return
		case piece.Discard > 0:
			say(line{"discarded": piece.Discard})
		default:
			say(line{"text": piece.Text})
			afterText()
		}
	}
	report(turn.Result())
}

func plain(turn *turnkeep.Turn) {
	for piece, err := range turn.Text() {
		if errors.Is(err, turnkeep.ErrDraftDiscarded) {
			say(line{"replaced": err.Error()})
		} else if err == nil {
			say(line{"text": piece.Text})
		}
	}
	report(turn.Result())
}

func connect() *turnkeep.Client {
	options := []turnkeep.ClientOption{turnkeep.WithToken(os.Getenv("TURNKEEP_TOKEN"))}
	if os.Getenv("NO_RETRIES") != "" {
		options = append(options, turnkeep.WithRetryFor(0))
	}
	if path := os.Getenv("CA_FILE"); path != "" {
		options = append(options, turnkeep.WithCAFile(path))
	}
	return must(turnkeep.NewClient(os.Args[1], options...))
}

func decide(_ context.Context, call *turnkeepv1.ToolCall) (turnkeep.Decision, error) {
	say(line{"asked": call.Name})
	var in pair
	check(json.Unmarshal([]byte(call.ArgumentsJson), &in))
	switch in.A {
	case 1:
		return turnkeep.Decision{Allow: true}, nil
	case 2:
		return turnkeep.Decision{Reason: "no"}, nil
	}
	return turnkeep.Decision{Allow: true, Arguments: pair{10, 20}}, nil
}

func cancelTurn(client *turnkeep.Client, task string, goroutines int) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var last error
	for _, last = range client.Stream(ctx, task).Text() {
		cancel()
	}
	if !errors.Is(last, context.Canceled) {
		log.Fatal("the stream ended with ", last)
	}
	check(client.Close())
	for deadline := time.Now().Add(10 * time.Second); runtime.NumGoroutine() > goroutines; {
		if time.Now().After(deadline) {
			check(pprof.Lookup("goroutine").WriteTo(os.Stderr, 1))
			log.Fatal("goroutines are left")
		}
		time.Sleep(10 * time.Millisecond)
	}
	say(line{"cancelled": true})
}

func confirm(ctx context.Context, client *turnkeep.Client, key string) {
	id := must(client.Runtime().Status(ctx, &turnkeepv1.StatusRequest{SessionKey: key})).Session.SessionId
	call := must(client.Runtime().Wait(ctx, &turnkeepv1.WaitRequest{SessionId: id})).Result.PendingApprovals[0]
	check(client.Confirm(ctx, id, call.Id, turnkeep.Decision{Allow: true}))
	say(line{"asked": call.Name})
}

func mint(ctx context.Context, client *turnkeep.Client, userID string) {
	whose := tool("whose", func(ctx context.Context, _ struct{}) string {
		info, _ := turnkeep.CallFromContext(ctx)
		return info.UserID
	})
	result := must(client.Run(ctx, "hi", turnkeep.WithUserID(userID), turnkeep.WithTools(whose)))
	must(client.Runtime().UpdateSession(ctx, &turnkeepv1.UpdateSessionRequest{SessionId: result.SessionId, Title: &result.Output}))
	grant := &turnkeepv1.CreateUserTokenRequest{UserId: userID, ClientTools: true}
	say(line{"token": must(client.Runtime().CreateUserToken(ctx, grant)).Token})
}

func bench(ctx context.Context, client *turnkeep.Client, pairs int) {
	conn := must(grpc.NewClient(os.Args[1], grpc.WithTransportCredentials(insecure.NewCredentials())))
	defer conn.Close()
	stub := turnkeepv1.NewAgentRuntimeServiceClient(conn)
	var bare, helper []time.Duration
	for range pairs {
		start := time.Now()
		stream := must(stub.RunStream(ctx, &turnkeepv1.RunStreamRequest{Task: "hi", RequestId: rand.Text()}))
		for _, err := stream.Recv(); err != io.EOF; _, err = stream.Recv() {
			check(err)
		}
		bare, start = append(bare, time.Since(start)), time.Now()
		for _, err := range client.Stream(ctx, "hi").Text() {
			check(err)
		}
		helper = append(helper, time.Since(start))
	}
	slices.Sort(bare)
	slices.Sort(helper)
	say(line{"stub_ms": bare[pairs/2].Seconds() * 1000, "helper_ms": helper[pairs/2].Seconds() * 1000})
}

func flood(turn *turnkeep.Turn) {
	heap := func() uint64 {
		var memory runtime.MemStats
		runtime.GC()
		runtime.GC() // Pooled buffers outlive one collection.
		runtime.ReadMemStats(&memory)
		return memory.HeapAlloc
	}
	var events, early uint64
	for _, err := range turn.Events() {
		check(err)
		if events++; events == 10_000 {
			early = heap()
		}
	}
	say(line{"events": events, "early_bytes": early, "late_bytes": heap()})
	runtime.KeepAlive(turn)
}

func main() {
	goroutines := runtime.NumGoroutine()
	ctx, argument := context.Background(), strings.Join(os.Args[3:], "")
	client := connect()
	defer client.Close()
	offered, gated := turnkeep.WithTools(tools...), turnkeep.WithRequireApproval("add")
	switch os.Args[2] {
	case "run":
		report(client.Run(ctx, argument, offered))
	case "stream":
		show(client.Stream(ctx, argument, offered), func() {})
	case "plain":
		plain(client.Stream(ctx, argument, offered))
	case "later":
		report(client.Run(ctx, "hi", turnkeep.WithSessionID(argument), turnkeep.WithTools(add)))
	case "later_stream":
		plain(client.Stream(ctx, "hi", turnkeep.WithSessionID(argument), turnkeep.WithTools(add)))
	case "later_approve":
		plain(client.Stream(ctx, "hi", turnkeep.WithSessionID(argument), turnkeep.WithTools(add), turnkeep.WithApprover(decide)))
	case "delayed":
		refund := add.OnQueue("q")
		refund.Spec.Background = true
		turn := must(client.Start(ctx, "hi", time.Now().Add(24*time.Hour), turnkeep.WithSessionKey(argument), turnkeep.WithTools(refund)))
		say(line{"withdrawn": must(client.Interrupt(ctx, turn.SessionId, turn.TurnId, ""))})
	case "schedule":
		say(line{"turn": must(client.Schedules().TriggerSchedule(ctx, &turnkeepv1.TriggerScheduleRequest{ScheduleId: argument})).TurnId})
	case "replace":
		config := turnkeep.WithConfig(&turnkeepv1.AgentConfig{SystemPrompt: new("Whole."), ClientTools: []*turnkeepv1.ToolSpec{{Name: "add"}}})
		report(client.Run(ctx, "hi", turnkeep.WithSessionID(argument), turnkeep.WithTools(add), config))
	case "agent":
		report(client.Run(ctx, "hi", turnkeep.WithAgent(argument), turnkeep.WithTools(add)))
	case "approve":
		show(client.Stream(ctx, argument, offered, gated, turnkeep.WithApprover(decide)), func() {})
	case "interrupt":
		turn := client.Stream(ctx, argument)
		show(turn, sync.OnceFunc(func() { must(turn.Interrupt(ctx, "")) }))
	case "cancel":
		cancelTurn(client, argument, goroutines)
	case "missing":
		report(client.Run(ctx, "hi", turnkeep.WithSessionID(argument)))
	case "batch":
		add.Spec.Sequential = true
		report(client.Run(ctx, argument, turnkeep.WithTools(add), turnkeep.WithPriority(turnkeepv1.Priority_PRIORITY_LOW)))
	case "retry":
		failed := []turnkeepv1.AgentState{turnkeepv1.AgentState_AGENT_STATE_FAILED}
		for turn, err := range client.Turns(ctx, &turnkeepv1.ListTurnsRequest{States: failed, PageSize: 1}) {
			check(err)
			report(client.Retry(ctx, turn.SessionId, turn.TurnId, turnkeep.WithHandlers(tools...)))
		}
	case "feed":
		for response, err := range client.Feed(ctx, &turnkeepv1.WatchFeedRequest{Cursor: argument, Kinds: []string{"turn_finished"}}) {
			if err != nil {
				report(nil, err)
				break
			}
			if event := response.GetEvent(); event != nil {
				say(line{"ended": []any{response.SessionKey, len(event.GetTurnFinished().GetResult().GetOutput())}})
			}
			say(line{"cursor": response.Cursor})
		}
	case "calls":
		for event, err := range client.Stream(ctx, argument).Events() {
			if delta := must(event, err).GetToolCallDelta(); delta != nil {
				say(line{"piece": []any{delta.Index, delta.Offset, delta.Arguments}})
			}
		}
	case "worker":
		ctx, stop := signal.NotifyContext(ctx, syscall.SIGTERM)
		defer stop()
		say(line{"ready": true})
		check(client.Work(ctx, turnkeep.Worker{Queue: argument, Tools: tools}))
	case "delegate":
		report(client.Stream(ctx, "go", turnkeep.WithTools(add.OnQueue(argument)), gated, turnkeep.WithSessionKey("mixed")).Result())
	case "confirm":
		confirm(ctx, client, argument)
	case "mint":
		mint(ctx, client, argument)
	case "bench":
		bench(ctx, client, must(strconv.Atoi(argument)))
	case "flood":
		flood(client.Stream(ctx, "flood"))
	default:
		log.Fatal("no such scenario")
	}
}
