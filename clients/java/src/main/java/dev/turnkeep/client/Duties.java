package dev.turnkeep.client;

import dev.turnkeep.v1.AgentRuntimeServiceGrpc;
import dev.turnkeep.v1.AgentState;
import dev.turnkeep.v1.ErrorReason;
import dev.turnkeep.v1.Event;
import dev.turnkeep.v1.StatusRequest;
import dev.turnkeep.v1.SubmitToolResultRequest;
import dev.turnkeep.v1.ToolCall;
import java.util.HashMap;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;

/**
 * Runs one turn's tools and asks for its approvals. Events only prompt a look at {@code Status},
 * since a replayed request may be long settled.
 */
final class Duties {
  private final TurnkeepClient client;
  private final Plan plan;
  private final Scope turn;
  private final boolean watchesOthers;
  private final Map<String, Scope> running = new HashMap<>();
  private final Map<String, Scope> asking = new HashMap<>();
  private CompletableFuture<Void> lastQuestion = CompletableFuture.completedFuture(null);
  private long lookedThrough;
  private boolean waitsForOthers;

  Duties(TurnkeepClient client, Plan plan, Scope turn, boolean watchesOthers) {
    this.client = client;
    this.plan = plan;
    this.turn = turn;
    this.watchesOthers = watchesOthers;
  }

  /** Up to date only with {@code watchesOthers}. */
  boolean waitsForOthers() {
    return waitsForOthers;
  }

  void observe(Event event) {
    if (event.hasApprovalDecided()) {
      settle(asking, event.getApprovalDecided().getCall().getId());
    } else if (event.hasToolFinished()) {
      settle(asking, event.getToolFinished().getResult().getToolCallId());
      settle(running, event.getToolFinished().getResult().getToolCallId());
    }
    boolean look =
        switch (event.getKindCase()) {
          // A stream that starts at an answer has missed what came before.
          case USER_MESSAGE -> !event.getUserMessage().getToolCallId().isEmpty();
          case TOOL_REQUESTED -> watchesOthers || answers(event.getToolRequested().getCall());
          case APPROVAL_REQUESTED -> watchesOthers || plan.approver() != null;
          case APPROVAL_DECIDED, TOOL_FINISHED -> watchesOthers;
          case STATE_CHANGED ->
              watchesOthers && event.getStateChanged().getState() != AgentState.AGENT_STATE_RUNNING;
          default -> false;
        };
    if (look && event.getSequence() > lookedThrough) {
      startPending(event.getSessionId(), event.getTurnId());
    }
  }

  /**
   * Whether the call is this reader's. A stream whose options were merged also declines a call to a
   * tool of an earlier turn, for which it would otherwise wait in vain.
   */
  private boolean answers(ToolCall call) {
    var declines = plan.inheritsTools() && !watchesOthers && call.getOriginSessionId().isEmpty();
    return plan.runs(call) || (declines && !Plan.isQuestion(call));
  }

  private static void settle(Map<String, Scope> jobs, String callId) {
    var job = jobs.remove(callId);
    if (job != null) {
      job.settle();
    }
  }

  private void startPending(String sessionId, String turnId) {
    var request = StatusRequest.newBuilder().setSessionId(sessionId).build();
    var session =
        client
            .transport
            .call(turn, AgentRuntimeServiceGrpc.getStatusMethod(), request)
            .getSession();
    lookedThrough = session.getLastSequence();
    if (!session.getTurnId().equals(turnId)) {
      return;
    }
    var calls = Plan.awaited(session.getPendingToolCallsList());
    var approvals = Plan.awaited(session.getPendingApprovalsList());
    waitsForOthers = plan.waitsForOthers(session.getState(), calls, approvals);
    for (ToolCall call : calls) {
      if (answers(call) && client.claims.take(call.getId())) {
        var scope = turn.child();
        running.put(call.getId(), scope);
        client.spawn(
            job(
                scope,
                () ->
                    runTool(
                        new ToolContext(
                            scope,
                            call,
                            sessionId,
                            plan.request().getContextJson(),
                            plan.request().getUserId()))));
      }
    }
    for (ToolCall call : approvals) {
      if (plan.approver() != null && !asking.containsKey(call.getId())) {
        var scope = turn.child();
        asking.put(call.getId(), scope);
        lastQuestion =
            lastQuestion.thenRunAsync(job(scope, () -> ask(scope, sessionId, call)), client::spawn);
      }
    }
  }

  /** Work beside the stream, whose failure ends the stream. */
  private Runnable job(Scope scope, Runnable work) {
    return () -> {
      try (scope) {
        work.run();
      } catch (RuntimeException failure) {
        turn.fail(failure);
      }
    };
  }

  private void runTool(ToolContext context) {
    new ToolRun(client, context, () -> {})
        .runAndSend(
            plan.tools().get(context.call().getName()),
            client.closing,
            (sending, result) -> {
              var request =
                  SubmitToolResultRequest.newBuilder()
                      .setSessionId(context.sessionId())
                      .addResults(result);
              return client.transport.call(
                  sending, AgentRuntimeServiceGrpc.getSubmitToolResultMethod(), request.build());
            });
  }

  private void ask(Scope scope, String sessionId, ToolCall call) {
    try {
      scope.check();
      var whole = new Blobs(client.transport, scope).fill(sessionId, call);
      var decision =
          Objects.requireNonNull(
              scope.interruptibly(() -> plan.approver().decide(whole)),
              "the approver returned null");
      client.transport.call(
          scope,
          AgentRuntimeServiceGrpc.getConfirmToolCallMethod(),
          decision.request(sessionId, call.getId()));
    } catch (Exception | Error failure) {
      if (scope.isCancelled()
          || (failure instanceof CallException refusal && refusal.wasOvertaken())) {
        return; // The question is no longer open.
      }
      throw failure instanceof RuntimeException unchecked
          ? unchecked
          : new TurnkeepException(
              "the approver threw " + failure, ErrorReason.ERROR_REASON_UNSPECIFIED, failure);
    }
  }
}
