package dev.turnkeep.client;

import dev.turnkeep.v1.ErrorReason;

/** Any failure of a call or a turn. */
public class TurnkeepException extends RuntimeException {
  private static final long serialVersionUID = 1;
  private final ErrorReason reason;

  TurnkeepException(String message, ErrorReason reason, Throwable cause) {
    super(message, cause);
    this.reason = reason;
  }

  /** Unspecified if the server gave none that this client knows. */
  public ErrorReason reason() {
    return reason;
  }
}
