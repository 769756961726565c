package dev.turnkeep.client;

import dev.turnkeep.v1.ToolCall;

/**
 * Decides whether a call may run. A turn asks about one call at a time, on another thread, and
 * interrupts that thread if the call is decided elsewhere.
 */
@FunctionalInterface
public interface Approver {
  /** If it throws, so does the reading of the turn, and the call stays pending. */
  Decision decide(ToolCall call) throws Exception;
}
