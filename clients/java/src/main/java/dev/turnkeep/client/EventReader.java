package dev.turnkeep.client;

import com.google.protobuf.ByteString;
import dev.turnkeep.v1.AgentResult;
import dev.turnkeep.v1.Delta;
import dev.turnkeep.v1.DeltaChannel;
import dev.turnkeep.v1.Event;
import dev.turnkeep.v1.StateChanged;
import io.grpc.StatusRuntimeException;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.HashMap;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import java.util.function.LongFunction;

/** Makes one unbroken stream of events out of any number of connections. */
final class EventReader<R> {
  /** A reply's channel, or the arguments of its call at that index. */
  private record Draft(String messageId, Event.KindCase kind, int index) {}

  private final Transport transport;
  private final Scope scope;
  private final Transport.Retries retries;
  private final boolean skipDeltas;
  private final LongFunction<Iterator<R>> open;
  private final Function<R, List<Event>> eventsOf;
  private final Map<Draft, Long> offsets = new HashMap<>(); // The bytes handed over so far.
  private final Deque<Event> unread = new ArrayDeque<>(); // The rest of the last response.
  private final Deque<Event> ready = new ArrayDeque<>();
  private Iterator<R> responses; // Null between connections.
  private long cursor;
  private String onlyTurn = "";

  /** {@code open} starts a call that goes on after a cursor. */
  EventReader(
      Transport transport,
      Scope scope,
      boolean skipDeltas,
      LongFunction<Iterator<R>> open,
      Function<R, List<Event>> eventsOf) {
    this.transport = transport;
    this.scope = scope;
    this.retries = transport.retries(scope);
    this.skipDeltas = skipDeltas;
    this.open = open;
    this.eventsOf = eventsOf;
  }

  /** An older server ignores {@code batch_events}, and sends each event alone. */
  static List<Event> eventsIn(List<Event> batch, Event alone) {
    return batch.isEmpty() ? List.of(alone) : batch;
  }

  /** Leaves out other turns, and begins with an event that stands in for this one's so far. */
  void join(AgentResult turn) {
    onlyTurn = turn.getTurnId();
    ready.add(
        Event.newBuilder()
            .setSessionId(turn.getSessionId())
            .setTurnId(onlyTurn)
            .setSequence(turn.getLastSequence())
            .setStateChanged(StateChanged.newBuilder().setState(turn.getState()))
            .build());
  }

  /** Null at the end. */
  Event next() {
    while (ready.isEmpty()) {
      scope.check();
      try {
        if (!unread.isEmpty()) {
          advance(unread.remove());
        } else if (responses == null) {
          responses = open.apply(cursor);
        } else if (responses.hasNext()) {
          unread.addAll(eventsOf.apply(responses.next()));
        } else {
          return null;
        }
      } catch (StatusRuntimeException failure) {
        responses = null;
        retries.pauseAfter(failure);
      }
    }
    return ready.remove();
  }

  private void advance(Event received) {
    if (received.hasDelta() || received.hasToolCallDelta()) {
      // A draft that is only sent again is no progress: a flapping server must not be retried for
      // ever.
      if (addUnseen(received)) {
        retries.progressed();
      }
      return;
    }
    retries.progressed();
    cursor = Math.max(cursor, received.getSequence());
    boolean isOthers = !onlyTurn.isEmpty() && !onlyTurn.equals(received.getTurnId());
    if (received.getKindCase() == Event.KindCase.KIND_NOT_SET
        || received.hasHeartbeat()
        || isOthers) {
      return;
    }
    var event = new Blobs(transport, scope).fill(received.getSessionId(), received);
    if (event.hasAssistantMessage()) {
      var message = event.getAssistantMessage();
      if (!skipDeltas) {
        addMissed(event, DeltaChannel.DELTA_CHANNEL_REASONING, message.getReasoning());
        addMissed(event, DeltaChannel.DELTA_CHANNEL_TEXT, message.getText());
      }
      forget(message.getMessageId());
    } else if (event.hasDraftDiscarded()) {
      forget(event.getDraftDiscarded().getMessageId());
    }
    ready.add(event);
  }

  private void forget(String messageId) {
    offsets.keySet().removeIf(draft -> draft.messageId().equals(messageId));
  }

  /** Makes a delta of the part of a finished message that no delta brought. */
  private void addMissed(Event finished, DeltaChannel channel, String text) {
    var whole =
        Delta.newBuilder()
            .setMessageId(finished.getAssistantMessage().getMessageId())
            .setChannel(channel)
            .setText(text);
    addUnseen(finished.toBuilder().clearSequence().setDelta(whole).build());
  }

  /** Cuts what was handed over before a rejoin. Reports false if nothing is left. */
  private boolean addUnseen(Event event) {
    boolean isCall = event.hasToolCallDelta();
    var call = event.getToolCallDelta();
    var delta = event.getDelta();
    var draft =
        isCall
            ? new Draft(call.getMessageId(), event.getKindCase(), call.getIndex())
            : new Draft(delta.getMessageId(), event.getKindCase(), delta.getChannelValue());
    var bytes = ByteString.copyFromUtf8(isCall ? call.getArguments() : delta.getText());
    long start = isCall ? call.getOffset() : delta.getOffset();
    long seen = offsets.getOrDefault(draft, 0L);
    long end = start + bytes.size();
    boolean opensCall = isCall && !offsets.containsKey(draft); // That is news even if it is empty.
    if (seen < start || (seen >= end && !opensCall)) {
      return false;
    }
    offsets.put(draft, end);
    if (seen == start) {
      return ready.add(event);
    }
    var unseen = bytes.substring((int) (seen - start));
    var rest = event.toBuilder();
    if (isCall) {
      rest.getToolCallDeltaBuilder().setOffset(seen).setArgumentsBytes(unseen);
    } else {
      rest.getDeltaBuilder().setOffset(seen).setTextBytes(unseen);
    }
    return ready.add(rest.build());
  }
}
