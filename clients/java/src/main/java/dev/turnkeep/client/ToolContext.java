package dev.turnkeep.client;

import dev.turnkeep.v1.ToolCall;

/** Tells a tool which call it is answering. */
public final class ToolContext {
  final Scope scope;
  private final ToolCall call;
  private final String sessionId;
  private final String contextJson;
  private final String userId;

  ToolContext(Scope scope, ToolCall call, String sessionId, String contextJson, String userId) {
    this.scope = scope;
    this.call = call;
    this.sessionId = sessionId;
    this.contextJson = contextJson;
    this.userId = userId;
  }

  /** Its id is never used twice, so it serves as an idempotency key. */
  public ToolCall call() {
    return call;
  }

  /** The call's session. */
  public String sessionId() {
    return sessionId;
  }

  /** The {@code context_json} of the turn's request. May be empty. */
  public String contextJson() {
    return contextJson;
  }

  /** The session's end user, for a worker. A caller's own tool is told the request's. */
  public String userId() {
    return userId;
  }

  /** Whether the tool should stop. Its thread is interrupted then, too. */
  public boolean isCancelled() {
    return scope.isCancelled();
  }
}
