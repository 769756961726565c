package dev.turnkeep.client;

import dev.turnkeep.v1.AgentResult;
import dev.turnkeep.v1.AgentState;

/** The turn ended as failed. Its session takes new messages. */
public final class TurnFailedException extends TurnkeepException {
  private static final long serialVersionUID = 1;
  private final AgentResult result;

  private TurnFailedException(AgentResult result) {
    super(result.getError().getMessage(), result.getError().getReason(), null);
    this.result = result;
  }

  /** The turn. Its {@code error} says whether the same turn may succeed later. */
  public AgentResult result() {
    return result;
  }

  static AgentResult unlessFailed(AgentResult result) {
    if (result.getState() == AgentState.AGENT_STATE_FAILED) {
      throw new TurnFailedException(result);
    }
    return result;
  }
}
