package dev.turnkeep.client;

import dev.turnkeep.v1.DeltaChannel;
import dev.turnkeep.v1.Event;
import java.util.Iterator;

/** Turns a turn's events into the text to show, which never joins two drafts. */
final class Transcript {
  // What the reader has of the open reply, with the blank line before it.
  private final StringBuilder shown = new StringBuilder();
  private int written; // The length of the open draft: less while it repeats a discarded one.
  private boolean followsText;
  private boolean diverged;

  /** Reads on to the next change of the text. Null at the end. */
  TextPiece next(Iterator<Event> events, boolean canDiscard) {
    while (!diverged && events.hasNext()) {
      var event = events.next();
      if (event.getDelta().getChannel() == DeltaChannel.DELTA_CHANNEL_TEXT) {
        var fresh = write(event.getDelta().getText());
        if (!diverged && !fresh.isEmpty()) {
          return new TextPiece(fresh, 0);
        }
      } else if (event.hasDraftDiscarded()) {
        written = 0;
        if (canDiscard && !shown.isEmpty()) {
          var piece = new TextPiece("", shown.length());
          shown.setLength(0);
          return piece;
        }
      } else if (event.hasAssistantMessage() && !event.getAssistantMessage().getPartial()) {
        // After a partial reply the turn ends, and a failure says more.
        endReply();
      } else if (event.hasTurnFinished()) {
        TurnFailedException.unlessFailed(event.getTurnFinished().getResult());
        endReply();
      }
    }
    if (diverged) {
      throw new DraftDiscardedException();
    }
    return null;
  }

  /** Adds to the open draft, and returns the part that the reader does not have yet. */
  private String write(String delta) {
    var text = followsText && written == 0 ? "\n\n" + delta : delta;
    int repeated = Math.min(text.length(), shown.length() - written);
    diverged = !text.startsWith(shown.substring(written, written + repeated));
    var fresh = text.substring(repeated);
    shown.append(fresh);
    written += text.length();
    return fresh;
  }

  private void endReply() {
    diverged = written < shown.length();
    followsText |= written > 0;
    shown.setLength(0);
    written = 0;
  }
}
