package dev.turnkeep.client;

import com.google.protobuf.Message;
import dev.turnkeep.v1.AgentResult;
import dev.turnkeep.v1.AgentState;
import dev.turnkeep.v1.RunStreamRequest;
import dev.turnkeep.v1.ToolCall;
import java.util.List;
import java.util.Map;

/**
 * A turn's request, the tools that run here, and its approver, which may be null. With {@code
 * inheritsTools}, the merged config may hold tools that no one is there to run.
 */
record Plan(
    RunStreamRequest request, Map<String, Tool> tools, Approver approver, boolean inheritsTools) {
  boolean runs(ToolCall call) {
    return tools.containsKey(call.getName()) && !isQuestion(call);
  }

  static boolean isQuestion(ToolCall call) {
    return !call.getQuestion().isEmpty();
  }

  /** Leaves out background calls, which outlast their turn, and so its reader. */
  static List<ToolCall> awaited(List<ToolCall> pending) {
    return pending.stream().filter(call -> !call.getBackground()).toList();
  }

  /** Whether a turn waits, and only for what this client cannot give. */
  boolean waitsForOthers(AgentState state, List<ToolCall> calls, List<ToolCall> approvals) {
    if (calls.stream().anyMatch(this::runs)) {
      return false;
    }
    if (!approvals.isEmpty()) {
      return approver == null;
    }
    return !calls.isEmpty() || state == AgentState.AGENT_STATE_PAUSED;
  }

  /** Whether a turn has not ended, and this client may have something to give it. */
  boolean canMoveOn(AgentResult turn) {
    return !turn.getDone()
        && turn.getBlockedByTurnId().isEmpty()
        && !waitsForOthers(
            turn.getState(), turn.getPendingToolCallsList(), turn.getPendingApprovalsList());
  }

  /** Gives another kind of request the fields of the same name. */
  <B extends Message.Builder> B recast(B other) {
    request
        .getAllFields()
        .forEach(
            (field, value) -> {
              var same = other.getDescriptorForType().findFieldByName(field.getName());
              if (same != null) {
                other.setField(same, value);
              }
            });
    return other;
  }
}
