package dev.turnkeep.client;

import dev.turnkeep.v1.AgentResult;
import dev.turnkeep.v1.AgentRuntimeServiceGrpc;
import dev.turnkeep.v1.Event;
import dev.turnkeep.v1.RunStreamResponse;
import dev.turnkeep.v1.StartRequest;
import dev.turnkeep.v1.StartResponse;
import dev.turnkeep.v1.WaitRequest;
import dev.turnkeep.v1.WatchRequest;
import java.util.Iterator;

/**
 * A turn being streamed. It starts when it is first read, and its tools start as it is read on.
 *
 * <p>Iterating gives its events through {@code turn_finished}, as an {@link EventStream} does. Any
 * thread may call the methods that do not read.
 */
public final class Turn implements Iterable<Event>, AutoCloseable {
  private final TurnkeepClient client;
  private final Plan plan;
  private final Scope scope;
  private final Duties duties;
  private EventReader<?> reader;
  private final EventStream events;
  private final Transcript transcript = new Transcript();
  private final Iterator<TextPiece> pieces =
      new PullIterator<>(() -> transcript.next(iterator(), false));
  private final Iterator<TextPiece> piecesWithDiscards =
      new PullIterator<>(() -> transcript.next(iterator(), true));
  private volatile StartResponse ids = StartResponse.getDefaultInstance();
  private boolean finished;

  Turn(TurnkeepClient client, Plan plan, boolean watchesOthers) {
    this.client = client;
    this.plan = plan;
    scope = Scope.current().until(client.closing);
    duties = new Duties(client, plan, scope, watchesOthers);
    reader =
        new EventReader<>(
            client.transport,
            scope,
            plan.request().getSkipDeltas(),
            this::open,
            response -> EventReader.eventsIn(response.getEventsList(), response.getEvent()));
    events = new EventStream(scope, this::nextEvent);
  }

  /** Joins a turn that no stream of its own started, from where {@code Wait} found it. */
  Turn(TurnkeepClient client, Plan plan, AgentResult found) {
    this(client, plan, true);
    var rest =
        WatchRequest.newBuilder()
            .setSessionId(found.getSessionId())
            .setAfterSequence(found.getLastSequence())
            .setSkipDeltas(true);
    reader = client.watcher(scope, rest.build());
    reader.join(found);
  }

  /** Empty until the turn's first event has been read. */
  public String sessionId() {
    return ids.getSessionId();
  }

  /** Empty until the turn's first event has been read. */
  public String turnId() {
    return ids.getTurnId();
  }

  @Override
  public Iterator<Event> iterator() {
    return events.iterator();
  }

  /**
   * The text of the turn's replies, with a blank line between two. If the turn fails, it throws
   * {@link TurnFailedException}.
   *
   * <p>It never joins two drafts. When a reply is begun again, it goes on silently if the new one
   * repeats what was given, and otherwise throws {@link DraftDiscardedException}.
   */
  public Iterable<TextPiece> text() {
    return () -> pieces;
  }

  /**
   * As {@link #text}, for a reader that can take text back. When a reply is begun again, a piece's
   * {@code discard} says how much.
   */
  public Iterable<TextPiece> textWithDiscards() {
    return () -> piecesWithDiscards;
  }

  /** Reads to the end of the turn, and returns or throws what {@link TurnBuilder#run} would. */
  public AgentResult result() {
    forEach(event -> {});
    return client.outcome(standing());
  }

  /** Ends exactly this turn. Reports false if it had already ended. */
  public boolean interrupt(String reason) {
    var turn = ids;
    if (turn.getTurnId()
        .isEmpty()) { // A repeat of the request names its turn before any event has.
      turn =
          client.call(
              AgentRuntimeServiceGrpc.getStartMethod(),
              plan.recast(StartRequest.newBuilder()).build());
    }
    return client.interrupt(turn.getSessionId(), turn.getTurnId(), reason);
  }

  /**
   * Stops reading, and cancels the turn's tools. The turn goes on, unless it had {@code
   * abort_on_cancel}.
   */
  @Override
  public void close() {
    events.close();
  }

  /** Does the client's part, until the turn ends or waits only for someone else. */
  AgentResult serve() {
    for (var each = iterator(); !duties.waitsForOthers() && each.hasNext(); ) {
      each.next();
    }
    return standing();
  }

  private AgentResult standing() {
    var request = WaitRequest.newBuilder().setSessionId(sessionId()).setTurnId(turnId()).build();
    return client.call(AgentRuntimeServiceGrpc.getWaitMethod(), request).getResult();
  }

  private Iterator<RunStreamResponse> open(long cursor) {
    var request = plan.request().toBuilder().setBatchEvents(true);
    if (cursor > 0) {
      request.setAfterSequence(cursor);
    }
    return client.transport.stream(
        scope, AgentRuntimeServiceGrpc.getRunStreamMethod(), request.build());
  }

  private Event nextEvent() {
    var event = finished ? null : reader.next();
    if (event == null) {
      return null;
    }
    if (turnId().isEmpty() && !event.getTurnId().isEmpty()) {
      ids =
          StartResponse.newBuilder()
              .setSessionId(event.getSessionId())
              .setTurnId(event.getTurnId())
              .build();
    }
    duties.observe(event);
    if (event.hasTurnFinished()) {
      finished = true;
      scope.settle();
    }
    return event;
  }
}
