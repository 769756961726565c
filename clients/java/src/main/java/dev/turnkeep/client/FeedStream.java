package dev.turnkeep.client;

import dev.turnkeep.v1.AgentRuntimeServiceGrpc;
import dev.turnkeep.v1.WatchFeedRequest;
import dev.turnkeep.v1.WatchFeedResponse;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import java.util.Iterator;

/**
 * The responses of {@code WatchFeed}, across any dropped connection. Some have only a cursor.
 *
 * <p>One thread at a time may read it. Reading throws a {@link CallException} if the stream is
 * refused, lost for good, or closed.
 */
public final class FeedStream implements Iterable<WatchFeedResponse>, AutoCloseable {
  private final Transport transport;
  private final Scope scope;
  private final Transport.Retries retries;
  private final WatchFeedRequest.Builder rest;
  private final Iterator<WatchFeedResponse> responses = new PullIterator<>(this::read);
  private Iterator<WatchFeedResponse> call; // Null between connections.

  FeedStream(Transport transport, Scope scope, WatchFeedRequest request) {
    this.transport = transport;
    this.scope = scope;
    this.retries = transport.retries(scope);
    this.rest = request.toBuilder();
  }

  @Override
  public Iterator<WatchFeedResponse> iterator() {
    return responses;
  }

  /** Stops reading, from any thread. */
  @Override
  public void close() {
    scope.close();
  }

  private WatchFeedResponse read() {
    try {
      return filled(receive());
    } catch (RuntimeException failure) {
      scope.fail(failure);
      throw failure;
    }
  }

  private WatchFeedResponse receive() {
    var method = AgentRuntimeServiceGrpc.getWatchFeedMethod();
    while (true) {
      scope.check();
      try {
        if (call == null || !call.hasNext()) {
          call = transport.stream(scope, method, rest.build());
        }
        var response = call.next();
        retries.progressed();
        rest.setCursor(response.getCursor());
        return response;
      } catch (StatusRuntimeException failure) {
        call = null;
        retries.pauseAfter(failure);
      }
    }
  }

  /** A session that was released since its event was sent leaves the previews. */
  private WatchFeedResponse filled(WatchFeedResponse response) {
    try {
      return new Blobs(transport, scope).fill(response.getEvent().getSessionId(), response);
    } catch (CallException failure) {
      if (failure.code() != Status.Code.NOT_FOUND) {
        throw failure;
      }
      return response;
    }
  }
}
