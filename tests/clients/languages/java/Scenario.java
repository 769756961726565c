import com.fasterxml.jackson.databind.ObjectMapper;
import dev.turnkeep.client.CallException;
import dev.turnkeep.client.Decision;
import dev.turnkeep.client.DraftDiscardedException;
import dev.turnkeep.client.Tool;
import dev.turnkeep.client.TurnBuilder;
import dev.turnkeep.client.TurnFailedException;
import dev.turnkeep.client.TurnkeepClient;
import dev.turnkeep.v1.AgentResult;
import dev.turnkeep.v1.AgentRuntimeServiceGrpc;
import dev.turnkeep.v1.AgentState;
import dev.turnkeep.v1.CreateUserTokenRequest;
import dev.turnkeep.v1.ErrorReason;
import dev.turnkeep.v1.ListTurnsRequest;
import dev.turnkeep.v1.Priority;
import dev.turnkeep.v1.RunStreamRequest;
import dev.turnkeep.v1.ScheduleServiceGrpc;
import dev.turnkeep.v1.StatusRequest;
import dev.turnkeep.v1.ToolCall;
import dev.turnkeep.v1.TriggerScheduleRequest;
import dev.turnkeep.v1.UpdateSessionRequest;
import dev.turnkeep.v1.WaitRequest;
import dev.turnkeep.v1.WatchFeedRequest;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import java.io.FileDescriptor;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.time.Duration;
import java.time.Instant;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.CountDownLatch;

/** The scenario program for Java: Scenario ADDRESS SCENARIO [ARG]. See test_scenarios.py. */
public class Scenario {
  record Pair(long a, long b) {}

  record Measured(String text) {}

  record Nothing() {}

  private static final ObjectMapper JSON = new ObjectMapper();
  private static final PrintStream OUT =
      new PrintStream(new FileOutputStream(FileDescriptor.out), true, StandardCharsets.UTF_8);

  static void say(Map<String, ?> line) {
    OUT.println(JSON.valueToTree(line).toString());
  }

  static <A> Tool tool(String name, Class<A> type, Tool.Body<A> body) {
    return Tool.of(
        name,
        "",
        type,
        arguments -> {
          say(Map.of("ran", name, "arguments", JSON.writeValueAsString(arguments)));
          return body.run(arguments);
        });
  }

  static Tool[] tools(boolean inWorker) {
    return new Tool[] {
      tool("add", Pair.class, pair -> pair.a() + pair.b()),
      tool(
          "boom",
          Nothing.class,
          nothing -> {
            throw new IllegalStateException("boom");
          }),
      tool("big", Nothing.class, nothing -> "x".repeat(5 << 20)),
      tool("size", Measured.class, measured -> measured.text().length()),
      tool("gate", Nothing.class, nothing -> gate(inWorker)),
    };
  }

  static String gate(boolean inWorker) throws IOException {
    try {
      if (inWorker) {
        new CountDownLatch(1).await();
      }
      System.in.read();
    } catch (InterruptedException cancelled) {
      say(Map.of("cancelled", true));
    }
    return "opened";
  }

  static void report(AgentResult result) {
    say(
        Map.of(
            "result",
            Map.of(
                "state",
                result.getState().name(),
                "output",
                result.getOutput(),
                "session_id",
                result.getSessionId(),
                "blocked_by",
                result.getBlockedByTurnId())));
  }

  static void show(TurnBuilder builder, boolean interrupt) {
    try (var turn = builder.stream()) {
      for (var piece : turn.textWithDiscards()) {
        say(
            piece.discard() > 0
                ? Map.of("discarded", piece.discard())
                : Map.of("text", piece.text()));
        if (interrupt) {
          turn.interrupt("");
          interrupt = false;
        }
      }
      report(turn.result());
    }
  }

  static void plain(TurnBuilder builder) {
    try (var turn = builder.stream()) {
      try {
        turn.text().forEach(piece -> say(Map.of("text", piece.text())));
      } catch (DraftDiscardedException replaced) {
        say(Map.of("replaced", replaced.getMessage()));
      }
      report(turn.result());
    }
  }

  static TurnkeepClient connect(String address) throws IOException {
    var builder = TurnkeepClient.builder(address).token(System.getenv("TURNKEEP_TOKEN"));
    if (System.getenv("NO_RETRIES") != null) {
      builder.retryFor(Duration.ZERO);
    }
    if (System.getenv("CA_FILE") != null) {
      builder.caFile(Path.of(System.getenv("CA_FILE")));
    }
    return builder.build();
  }

  static Decision decide(ToolCall call) throws IOException {
    say(Map.of("asked", call.getName()));
    long a = JSON.readValue(call.getArgumentsJson(), Pair.class).a();
    return a == 1
        ? Decision.allow()
        : a == 2 ? Decision.deny("no") : Decision.allowWith(new Pair(10, 20));
  }

  static void cancel(TurnkeepClient client, String task, Set<Thread> before)
      throws InterruptedException {
    try (client;
        var turn = client.turn(task).stream()) {
      say(Map.of("text", turn.text().iterator().next().text()));
    }
    // gRPC's own threads count too: they end soon after the last channel has.
    for (Thread thread : Thread.getAllStackTraces().keySet()) {
      if (!before.contains(thread) && thread.getName().matches("(turnkeep|grpc).*")) {
        thread.join(20_000);
        if (thread.isAlive()) {
          throw new AssertionError(thread + " is left");
        }
      }
    }
    say(Map.of("cancelled", true));
  }

  static void retry(TurnkeepClient client) {
    var failed =
        ListTurnsRequest.newBuilder().addStates(AgentState.AGENT_STATE_FAILED).setPageSize(1);
    var builder = client.turn().handlers(tools(false));
    client
        .turns(failed.build())
        .forEach(turn -> report(builder.retry(turn.getSessionId(), turn.getTurnId())));
  }

  static void feed(TurnkeepClient client, String cursor) {
    var request = WatchFeedRequest.newBuilder().setCursor(cursor).addKinds("turn_finished");
    try (var responses = client.feed(request.build())) {
      for (var response : responses) {
        if (response.hasEvent()) {
          var output = response.getEvent().getTurnFinished().getResult().getOutput();
          say(Map.of("ended", List.of(response.getSessionKey(), output.length())));
        }
        say(Map.of("cursor", response.getCursor()));
      }
    }
  }

  static void calls(TurnBuilder builder) {
    try (var turn = builder.stream()) {
      for (var event : turn) {
        if (event.hasToolCallDelta()) {
          var delta = event.getToolCallDelta();
          say(Map.of("piece", List.of(delta.getIndex(), delta.getOffset(), delta.getArguments())));
        }
      }
    }
  }

  static void work(TurnkeepClient client, String queue) {
    try (var worker = client.worker(queue).tools(tools(true)).build()) {
      // With a shutdown hook, the exit code would be the signal's.
      sun.misc.Signal.handle(new sun.misc.Signal("TERM"), signal -> worker.close());
      say(Map.of("ready", true));
      worker.run();
    }
  }

  static void confirm(TurnkeepClient client, String key) {
    var status = StatusRequest.newBuilder().setSessionKey(key).build();
    var id =
        client.call(AgentRuntimeServiceGrpc.getStatusMethod(), status).getSession().getSessionId();
    var wait = WaitRequest.newBuilder().setSessionId(id).build();
    var call =
        client
            .call(AgentRuntimeServiceGrpc.getWaitMethod(), wait)
            .getResult()
            .getPendingApprovals(0);
    client.confirm(id, call.getId(), Decision.allow());
    say(Map.of("asked", call.getName()));
  }

  static void mint(TurnkeepClient client, String userId) {
    var whose = Tool.of("whose", "", Nothing.class, (nothing, context) -> context.userId());
    var result = client.turn("hi").userId(userId).tools(whose).run();
    var title =
        UpdateSessionRequest.newBuilder()
            .setSessionId(result.getSessionId())
            .setTitle(result.getOutput());
    client.call(AgentRuntimeServiceGrpc.getUpdateSessionMethod(), title.build());
    var grant = CreateUserTokenRequest.newBuilder().setUserId(userId).setClientTools(true).build();
    var minted = client.call(AgentRuntimeServiceGrpc.getCreateUserTokenMethod(), grant);
    say(Map.of("token", minted.getToken()));
  }

  static void bench(TurnkeepClient client, String address, int pairs) {
    var channel = Grpc.newChannelBuilder(address, InsecureChannelCredentials.create()).build();
    var stub = AgentRuntimeServiceGrpc.newBlockingStub(channel);
    var bare = new long[pairs];
    var helper = new long[pairs];
    for (int pair = 0; pair < pairs; pair++) {
      long start = System.nanoTime();
      var request =
          RunStreamRequest.newBuilder().setTask("hi").setRequestId(UUID.randomUUID().toString());
      stub.runStream(request.build()).forEachRemaining(response -> {});
      long middle = System.nanoTime();
      try (var turn = client.turn("hi").stream()) {
        turn.text().forEach(piece -> {});
      }
      helper[pair] = System.nanoTime() - middle;
      bare[pair] = middle - start;
    }
    channel.shutdownNow();
    Arrays.sort(bare);
    Arrays.sort(helper);
    say(Map.of("stub_ms", bare[pairs / 2] / 1e6, "helper_ms", helper[pairs / 2] / 1e6));
  }

  static long heap() {
    System.gc();
    return Runtime.getRuntime().totalMemory() - Runtime.getRuntime().freeMemory();
  }

  static void flood(TurnkeepClient client) {
    long events = 0;
    long early = 0;
    try (var turn = client.turn("flood").stream()) {
      for (var each = turn.iterator(); each.hasNext(); each.next()) {
        if (++events == 10_000) {
          early = heap();
        }
      }
      say(Map.of("events", events, "early_bytes", early, "late_bytes", heap()));
    }
  }

  public static void main(String[] arguments) throws InterruptedException, IOException {
    var threads = Thread.getAllStackTraces().keySet();
    var argument = arguments.length > 2 ? arguments[2] : "";
    try (var client = connect(arguments[0])) {
      var add = tools(false)[0];
      switch (arguments[1]) {
        case "run" -> report(client.turn(argument).tools(tools(false)).run());
        case "stream" -> show(client.turn(argument).tools(tools(false)), false);
        case "plain" -> plain(client.turn(argument).tools(tools(false)));
        case "later" -> report(client.turn("hi").sessionId(argument).tools(add).run());
        case "later_stream" -> plain(client.turn("hi").sessionId(argument).tools(add));
        case "later_approve" ->
            plain(
                client.turn("hi").sessionId(argument).tools(add).approver(c -> Decision.allow()));
        case "delayed" -> {
          var refund = add.onQueue("q").withSpec(spec -> spec.setBackground(true));
          var tomorrow = Instant.now().plus(Duration.ofDays(1));
          var turn = client.turn("hi").sessionKey(argument).tools(refund).start(tomorrow);
          say(Map.of("withdrawn", client.interrupt(turn.getSessionId(), turn.getTurnId(), "")));
        }
        case "schedule" -> {
          var request = TriggerScheduleRequest.newBuilder().setScheduleId(argument).build();
          var turn = client.call(ScheduleServiceGrpc.getTriggerScheduleMethod(), request);
          say(Map.of("turn", turn.getTurnId()));
        }
        case "replace" ->
            report(
                client
                    .turn("hi")
                    .sessionId(argument)
                    .tools(add)
                    .config(whole -> whole.setSystemPrompt("Whole.").addClientTools(add.spec()))
                    .run());
        case "agent" -> report(client.turn("hi").agent(argument).tools(add).run());
        case "approve" ->
            show(
                client
                    .turn(argument)
                    .tools(tools(false))
                    .requireApproval("add")
                    .approver(Scenario::decide),
                false);
        case "interrupt" -> show(client.turn(argument), true);
        case "cancel" -> cancel(client, argument, threads);
        case "missing" -> report(client.turn("hi").sessionId(argument).run());
        case "batch" ->
            report(
                client
                    .turn(argument)
                    .tools(add.withSpec(spec -> spec.setSequential(true)))
                    .priority(Priority.PRIORITY_LOW)
                    .run());
        case "retry" -> retry(client);
        case "feed" -> feed(client, argument);
        case "calls" -> calls(client.turn(argument));
        case "worker" -> work(client, argument);
        case "delegate" ->
            show(
                client
                    .turn("go")
                    .tools(add.onQueue(argument))
                    .requireApproval("add")
                    .sessionKey("mixed"),
                false);
        case "confirm" -> confirm(client, argument);
        case "mint" -> mint(client, argument);
        case "bench" -> bench(client, arguments[0], Integer.parseInt(argument));
        case "flood" -> flood(client);
        default -> throw new IllegalArgumentException("no such scenario");
      }
    } catch (TurnFailedException failure) {
      report(failure.result());
    } catch (CallException failure) {
      var reason =
          failure.reason() == ErrorReason.ERROR_REASON_UNSPECIFIED ? "" : failure.reason().name();
      say(
          Map.of(
              "error",
              Map.of(
                  "code",
                  failure.code().name(),
                  "reason",
                  reason,
                  "message",
                  failure.getMessage())));
    }
  }
}
