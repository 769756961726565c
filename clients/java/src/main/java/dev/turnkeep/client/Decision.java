package dev.turnkeep.client;

import dev.turnkeep.v1.ConfirmToolCallRequest;

/** An answer to an approval. */
public final class Decision {
  private final ConfirmToolCallRequest fields;

  private Decision(ConfirmToolCallRequest.Builder fields) {
    this.fields = fields.build();
  }

  /** Lets the call run. */
  public static Decision allow() {
    return new Decision(ConfirmToolCallRequest.newBuilder().setAllow(true));
  }

  /** Lets the call run with these arguments, as JSON, in place of the model's. */
  public static Decision allowWith(Object arguments) {
    return new Decision(allow().fields.toBuilder().setArgumentsJson(Json.write(arguments)));
  }

  /** Refuses the call. The model is told the reason. */
  public static Decision deny(String reason) {
    return new Decision(ConfirmToolCallRequest.newBuilder().setAllow(false).setReason(reason));
  }

  /** The same decision, with who made it, for the log. */
  public Decision by(String actor) {
    return new Decision(fields.toBuilder().setActor(actor));
  }

  ConfirmToolCallRequest request(String sessionId, String toolCallId) {
    return fields.toBuilder().setSessionId(sessionId).setToolCallId(toolCallId).build();
  }
}
