package dev.turnkeep.client;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import com.fasterxml.jackson.annotation.JsonProperty;
import com.fasterxml.jackson.annotation.JsonPropertyDescription;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.google.protobuf.Any;
import com.google.rpc.ErrorInfo;
import com.google.rpc.RetryInfo;
import dev.turnkeep.v1.AgentResult;
import dev.turnkeep.v1.AgentRuntimeServiceGrpc;
import dev.turnkeep.v1.Agents;
import dev.turnkeep.v1.ErrorReason;
import dev.turnkeep.v1.Event;
import dev.turnkeep.v1.PollToolCallRequest;
import dev.turnkeep.v1.PollToolCallResponse;
import dev.turnkeep.v1.RespondToolCallRequest;
import dev.turnkeep.v1.RespondToolCallResponse;
import dev.turnkeep.v1.RunRequest;
import dev.turnkeep.v1.RunResponse;
import dev.turnkeep.v1.RunStreamRequest;
import dev.turnkeep.v1.RunStreamResponse;
import dev.turnkeep.v1.Session;
import dev.turnkeep.v1.StartRequest;
import dev.turnkeep.v1.StartResponse;
import dev.turnkeep.v1.StatusRequest;
import dev.turnkeep.v1.StatusResponse;
import dev.turnkeep.v1.SubmitToolResultRequest;
import dev.turnkeep.v1.SubmitToolResultResponse;
import dev.turnkeep.v1.ToolCall;
import dev.turnkeep.v1.ToolRequested;
import dev.turnkeep.v1.ToolResult;
import dev.turnkeep.v1.ToolWorkerServiceGrpc;
import dev.turnkeep.v1.WaitRequest;
import dev.turnkeep.v1.WaitResponse;
import dev.turnkeep.v1.WatchRequest;
import dev.turnkeep.v1.WatchResponse;
import io.grpc.Metadata;
import io.grpc.Server;
import io.grpc.ServerCall;
import io.grpc.ServerCallHandler;
import io.grpc.ServerInterceptor;
import io.grpc.Status;
import io.grpc.netty.shaded.io.grpc.netty.NettyServerBuilder;
import io.grpc.protobuf.StatusProto;
import io.grpc.stub.MetadataUtils;
import io.grpc.stub.StreamObserver;
import io.opentelemetry.api.trace.Span;
import io.opentelemetry.api.trace.SpanContext;
import io.opentelemetry.api.trace.TraceFlags;
import io.opentelemetry.api.trace.TraceState;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.time.LocalDate;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.Semaphore;
import org.junit.After;
import org.junit.Rule;
import org.junit.Test;
import org.junit.rules.Timeout;

/**
 * With a stand-in server. The repository's tests/clients/languages has the tests with a real one.
 */
public class TurnkeepClientTest {
  private static final String TRACE = "0af7651916cd43dd8448eb211c80319c";
  private static final String TRACEPARENT = "00-" + TRACE + "-b7ad6b7169203331-01";

  record Order(
      @JsonPropertyDescription("On the receipt.") long number,
      @JsonProperty("due_on") Optional<LocalDate> due) {}

  private final BlockingQueue<Metadata> headers = new LinkedBlockingQueue<>();
  private final BlockingQueue<String> requestIds = new LinkedBlockingQueue<>();
  private final BlockingQueue<ToolResult> results = new LinkedBlockingQueue<>();
  private final ToolCall call =
      ToolCall.newBuilder()
          .setId("c")
          .setName("tool")
          .setArgumentsJson("{\"number\": 9007199254740993}")
          .build();
  private final Session.Builder session = Session.newBuilder().setTurnId("t");
  private final Server server;
  private final TurnkeepClient client;

  @Rule public final Timeout timeout = Timeout.seconds(120);

  public TurnkeepClientTest() throws IOException {
    var address = new InetSocketAddress("127.0.0.1", 0);
    server =
        NettyServerBuilder.forAddress(address)
            .addService(new Agents())
            .addService(new Queue())
            .intercept(
                new ServerInterceptor() {
                  @Override
                  public <Q, R> ServerCall.Listener<Q> interceptCall(
                      ServerCall<Q, R> rpc, Metadata sent, ServerCallHandler<Q, R> next) {
                    headers.add(sent);
                    return next.startCall(rpc, sent);
                  }
                })
            .build()
            .start();
    var extra = new Metadata();
    extra.put(key("team"), "shop");
    client =
        TurnkeepClient.builder("127.0.0.1:" + server.getPort())
            .token("secret\n")
            .interceptors(MetadataUtils.newAttachHeadersInterceptor(extra))
            .build();
  }

  @After
  public void stop() {
    client.close();
    server.shutdownNow();
  }

  @Test
  public void aTokenSourceIsAskedAgainOnceItsTokenIsRefused() {
    var builder = TurnkeepClient.builder("127.0.0.1:" + server.getPort());
    try (var renewing = builder.tokenSource(() -> "t" + headers.size()).build()) {
      var request = StartRequest.newBuilder().setTask("ERROR_REASON_TOKEN_INVALID").build();
      assertThrows(
          CallException.class,
          () -> renewing.call(AgentRuntimeServiceGrpc.getStartMethod(), request));
    }
    var sent = headers.stream().map(each -> each.get(key("authorization"))).toList();
    assertEquals(List.of("Bearer t0", "Bearer t1"), sent);
  }

  @Test
  public void anyCallIsRetriedWithOneRequestIdAndCarriesTheTokenAndTrace() {
    var span =
        Span.wrap(
            SpanContext.create(
                TRACE, "b7ad6b7169203331", TraceFlags.getSampled(), TraceState.getDefault()));
    io.opentelemetry.context.Context.root()
        .with(span)
        .wrapSupplier(
            () ->
                client.call(
                    AgentRuntimeServiceGrpc.getStartMethod(), StartRequest.getDefaultInstance()))
        .get();
    var first = requestIds.remove();
    assertFalse(first.isEmpty());
    assertEquals(first, requestIds.remove());
    var sent = headers.remove();
    assertEquals("Bearer secret", sent.get(key("authorization")));
    assertEquals(TRACEPARENT, sent.get(key("traceparent")));
    assertEquals("shop", sent.get(key("team")));
  }

  @Test
  public void aWaitLongerThanThePatienceIsATypedErrorAtOnce() {
    var failure =
        assertThrows(
            CallException.class,
            () -> client.watch(WatchRequest.getDefaultInstance()).iterator().next());
    assertEquals(Status.Code.UNAVAILABLE, failure.code());
    assertEquals(ErrorReason.ERROR_REASON_SERVER_DRAINING, failure.reason());
    assertEquals(Duration.ofHours(1), failure.retryAfter());
  }

  @Test
  public void theSchemaComesFromTheRecord() throws IOException {
    var expected =
        """
        {"type": "object", "required": ["number"], "additionalProperties": false, "properties": {
          "number": {"type": "integer", "description": "On the receipt."},
          "due_on": {"type": ["string", "null"], "format": "date"}}}\
        """;
    var schema = Tool.of("tool", "", Order.class, order -> "").spec().getInputSchemaJson();
    assertEquals(new ObjectMapper().readTree(expected), new ObjectMapper().readTree(schema));
    assertThrows(
        IllegalArgumentException.class, () -> Tool.of("tool", "", String.class, text -> ""));
  }

  @Test
  public void aRecordIsReadExactlyAndReturnedAsJson() throws InterruptedException {
    startTool(
        order ->
            new Order(order.number(), order.due().or(() -> Optional.of(LocalDate.of(2030, 1, 2)))));
    assertEquals(
        "{\"number\":9007199254740993,\"due_on\":\"2030-01-02\"}", results.take().getContent());
  }

  @Test
  public void aRefusedResultIsReplacedByAnError() throws InterruptedException {
    startTool(order -> "huge");
    assertEquals(
        "The tool ran, but its result could not be stored: too large", results.take().getContent());
  }

  @Test
  public void twoReadersRunACallOnceAndCloseInterruptsItAndSendsItsResult()
      throws InterruptedException {
    var started = new Semaphore(0);
    Tool.Body<Order> body =
        order -> {
          started.release();
          assertThrows(InterruptedException.class, new CountDownLatch(1)::await);
          return "done anyway";
        };
    var turn = startTool(body);
    startTool(body);
    started.acquire();
    client.close();
    assertEquals(0, started.availablePermits());
    assertEquals(List.of("done anyway"), results.stream().map(ToolResult::getContent).toList());
    assertEquals(Status.Code.CANCELLED, assertThrows(CallException.class, turn::result).code());
  }

  @Test
  public void anApproversExceptionEndsTheReadingAndWithoutOneRunReturns() {
    session.addPendingApprovals(call);
    assertEquals(List.of(call), client.turn("hi").run().getPendingApprovalsList());
    var asking =
        client
            .turn("hi")
            .approver(
                gated -> {
                  throw new IOException("no terminal");
                });
    assertTrue(
        assertThrows(TurnkeepException.class, asking::run).getCause() instanceof IOException);
  }

  @Test
  public void aStoppedWorkerFinishesItsCallInsideTheCallsTrace() {
    var polling = Thread.currentThread();
    var tool =
        Tool.of(
            "tool",
            "",
            Order.class,
            (order, context) -> {
              polling.interrupt();
              return Span.current().getSpanContext().getTraceId() + " " + context.isCancelled();
            });
    client.worker("q").tools(tool).concurrency(1).build().run();
    assertTrue(Thread.interrupted());
    assertEquals(TRACE + " false", results.remove().getContent());
  }

  private Turn startTool(Tool.Body<Order> body) {
    session.clearPendingToolCalls().addPendingToolCalls(call);
    var turn = client.turn("hi").tools(Tool.of("tool", "", Order.class, body)).stream();
    turn.iterator().next();
    return turn;
  }

  private static Metadata.Key<String> key(String name) {
    return Metadata.Key.of(name, Metadata.ASCII_STRING_MARSHALLER);
  }

  private static <R> void reply(StreamObserver<R> out, R response) {
    out.onNext(response);
    out.onCompleted();
  }

  /** Its turn stays as {@code session} says. */
  private class Agents extends AgentRuntimeServiceGrpc.AgentRuntimeServiceImplBase {
    @Override
    public void start(StartRequest request, StreamObserver<StartResponse> out) {
      requestIds.add(request.getRequestId());
      if (request.getTask().startsWith("ERROR_REASON_")) {
        var info = ErrorInfo.newBuilder().setDomain("turnkeep").setReason(request.getTask());
        var status =
            com.google.rpc.Status.newBuilder()
                .setCode(Status.Code.UNAUTHENTICATED.value())
                .addDetails(Any.pack(info.build()));
        out.onError(StatusProto.toStatusException(status.build()));
      } else if (requestIds.size() == 1) {
        out.onError(Status.UNAVAILABLE.asException());
      } else {
        reply(out, StartResponse.getDefaultInstance());
      }
    }

    @Override
    public void watch(WatchRequest request, StreamObserver<WatchResponse> out) {
      var info =
          ErrorInfo.newBuilder().setDomain("turnkeep").setReason("ERROR_REASON_SERVER_DRAINING");
      var retry =
          RetryInfo.newBuilder()
              .setRetryDelay(com.google.protobuf.Duration.newBuilder().setSeconds(3600));
      var status =
          com.google.rpc.Status.newBuilder()
              .setCode(Status.Code.UNAVAILABLE.value())
              .addDetails(Any.pack(info.build()))
              .addDetails(Any.pack(retry.build()));
      out.onError(StatusProto.toStatusException(status.build()));
    }

    @Override
    public void run(RunRequest request, StreamObserver<RunResponse> out) {
      reply(out, RunResponse.getDefaultInstance());
    }

    @Override
    public void runStream(RunStreamRequest request, StreamObserver<RunStreamResponse> out) {
      var event =
          Event.newBuilder()
              .setSessionId("s")
              .setTurnId("t")
              .setSequence(1)
              .setToolRequested(ToolRequested.newBuilder().setCall(call));
      out.onNext(RunStreamResponse.newBuilder().setEvent(event).setCursor(1).build());
    }

    @Override
    public void status(StatusRequest request, StreamObserver<StatusResponse> out) {
      reply(out, StatusResponse.newBuilder().setSession(session).build());
    }

    @Override
    public void wait(WaitRequest request, StreamObserver<WaitResponse> out) {
      reply(
          out,
          WaitResponse.newBuilder()
              .setResult(AgentResult.newBuilder().addPendingApprovals(call))
              .build());
    }

    @Override
    public void submitToolResult(
        SubmitToolResultRequest request, StreamObserver<SubmitToolResultResponse> out) {
      if (request.getResults(0).getContent().equals("huge")) {
        out.onError(Status.RESOURCE_EXHAUSTED.withDescription("too large").asException());
      } else {
        results.add(request.getResults(0));
        reply(out, SubmitToolResultResponse.getDefaultInstance());
      }
    }
  }

  private class Queue extends ToolWorkerServiceGrpc.ToolWorkerServiceImplBase {
    @Override
    public void pollToolCall(
        PollToolCallRequest request, StreamObserver<PollToolCallResponse> out) {
      reply(
          out,
          PollToolCallResponse.newBuilder()
              .setCall(call)
              .putTraceContext("traceparent", TRACEPARENT)
              .build());
    }

    @Override
    public void respondToolCall(
        RespondToolCallRequest request, StreamObserver<RespondToolCallResponse> out) {
      results.add(request.getResult());
      reply(out, RespondToolCallResponse.getDefaultInstance());
    }
  }
}
