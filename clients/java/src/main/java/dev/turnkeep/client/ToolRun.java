package dev.turnkeep.client;

import dev.turnkeep.v1.ToolResult;
import io.grpc.Status;
import java.lang.System.Logger.Level;
import java.time.Duration;
import java.util.function.BiFunction;

/** One call of a tool, from its arguments to its stored result. */
final class ToolRun {
  /** How long a client or worker that is closing lets a finished tool try to send its result. */
  private static final Duration GRACE = Duration.ofSeconds(5);

  private final TurnkeepClient client;
  private final ToolContext context;
  private final Runnable recheck;

  /**
   * {@code recheck} runs after large arguments are read, and settles the scope if the call was
   * withdrawn meanwhile.
   */
  ToolRun(TurnkeepClient client, ToolContext context, Runnable recheck) {
    this.recheck = recheck;
    this.client = client;
    this.context = context;
  }

  /** A null tool is answered with an error. Throws if the result cannot be sent. */
  void runAndSend(Tool tool, Scope closing, BiFunction<Scope, ToolResult, ?> send) {
    var result =
        tool == null
            ? error(
                "The tool \""
                    + context.call().getName()
                    + "\" did not run: the program that was asked has no function for it.")
            : run(tool);
    if (result == null) {
      return;
    }
    // What the tool did has happened, so its result is sent even if no one reads the turn any more.
    try (var sending = context.scope.detached().until(closing, GRACE, client.timer)) {
      try {
        send.apply(sending, result.setToolCallId(context.call().getId()).build());
      } catch (CallException refusal) {
        if (refusal.code() != Status.Code.INVALID_ARGUMENT
            && refusal.code() != Status.Code.RESOURCE_EXHAUSTED) {
          throw refusal;
        }
        var standIn =
            error("The tool ran, but its result could not be stored: " + refusal.getMessage());
        send.apply(sending, standIn.setToolCallId(context.call().getId()).build());
      }
    } catch (CallException failure) {
      if (!failure.wasOvertaken()) {
        TurnkeepClient.LOG.log(
            Level.WARNING,
            "the result of tool call {0} could not be sent: {1}",
            context.call().getId(),
            failure.getMessage());
        throw failure;
      }
    }
  }

  /** Null if the call was settled, and the tool did not begin or gave up. */
  private ToolResult.Builder run(Tool tool) {
    var scope = context.scope;
    var stage = "The tool did not run, since its arguments could not be read: ";
    try {
      var call = new Blobs(client.transport, scope).fill(context.sessionId(), context.call());
      if (!context.call().getArgumentsBlobId().isEmpty()) {
        recheck.run();
      }
      if (scope.isSettled()) {
        return null;
      }
      stage = "";
      var value =
          scope.interruptibly(
              () ->
                  tool.invoke(
                      new ToolContext(
                          scope,
                          call,
                          context.sessionId(),
                          context.contextJson(),
                          context.userId())));
      if (value instanceof ToolResult own) {
        return own.toBuilder();
      }
      stage = "The tool ran, but its result is not JSON: ";
      return ToolResult.newBuilder()
          .setContent(value == null ? "" : value instanceof String text ? text : Json.write(value));
    } catch (Exception | Error failure) { // On this thread, even an Error is the tool's own.
      if (scope.isSettled()) {
        return null;
      }
      if (stage.isEmpty() && scope.isCancelled()) {
        stage = "The tool was cancelled, and may have done part of its work: ";
      }
      var message = failure.getMessage() == null ? "" : ": " + failure.getMessage();
      return error(stage + failure.getClass().getSimpleName() + message);
    }
  }

  private static ToolResult.Builder error(String content) {
    return ToolResult.newBuilder().setContent(content).setIsError(true);
  }
}
