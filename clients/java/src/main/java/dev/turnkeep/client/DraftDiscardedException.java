package dev.turnkeep.client;

import dev.turnkeep.v1.ErrorReason;

/** {@link Turn#text} gave part of a reply that was then written differently. The turn goes on. */
public final class DraftDiscardedException extends TurnkeepException {
  private static final long serialVersionUID = 1;

  DraftDiscardedException() {
    super(
        "the text so far ends with a draft that the model has replaced. The turn goes on: call"
            + " result() for its answer, or read textWithDiscards() to take drafts back",
        ErrorReason.ERROR_REASON_UNSPECIFIED,
        null);
  }
}
