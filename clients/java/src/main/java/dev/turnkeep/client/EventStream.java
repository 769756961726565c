package dev.turnkeep.client;

import dev.turnkeep.v1.Event;
import java.util.Iterator;
import java.util.function.Supplier;

/**
 * Events, across any dropped connection, with large fields filled in. A message's deltas add up to
 * its text. Heartbeats and kinds from a newer server are left out.
 *
 * <p>One thread at a time may read it, and a loop that is left early can be followed by another.
 * Reading throws a {@link CallException} if the stream is refused, lost for good, or closed.
 */
public final class EventStream implements Iterable<Event>, AutoCloseable {
  private final Scope scope;
  private final Supplier<Event> source;
  private final Iterator<Event> events = new PullIterator<>(this::read);
  private boolean ended;

  EventStream(Scope scope, Supplier<Event> source) {
    this.scope = scope;
    this.source = source;
  }

  @Override
  public Iterator<Event> iterator() {
    return events;
  }

  /** Stops reading, from any thread. */
  @Override
  public void close() {
    scope.close();
  }

  private Event read() {
    if (ended) {
      return null;
    }
    try {
      var event = source.get();
      if (event == null) {
        ended = true;
        close();
      }
      return event;
    } catch (RuntimeException failure) {
      scope.fail(failure);
      throw failure;
    }
  }
}
