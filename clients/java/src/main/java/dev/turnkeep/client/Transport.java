package dev.turnkeep.client;

import com.google.protobuf.Message;
import dev.turnkeep.v1.ErrorReason;
import io.grpc.CallOptions;
import io.grpc.Channel;
import io.grpc.ClientCall;
import io.grpc.ClientInterceptor;
import io.grpc.ClientInterceptors;
import io.grpc.ClientStreamTracer;
import io.grpc.Deadline;
import io.grpc.ForwardingClientCall.SimpleForwardingClientCall;
import io.grpc.ManagedChannel;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.grpc.StatusRuntimeException;
import io.grpc.stub.ClientCalls;
import io.opentelemetry.api.trace.propagation.W3CTraceContextPropagator;
import java.io.IOException;
import java.time.Duration;
import java.util.Iterator;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;

/** Adds credentials, the trace context, retries and typed errors to a channel. */
final class Transport {
  // A server that was never there is a wrong address; one that went away is restarting.
  private static final Duration FIRST_CONTACT = Duration.ofSeconds(2);
  private static final int RENEWALS = 20; // In a row. A long wait may outlast several tokens.

  final Channel channel;
  private final ManagedChannel managed; // Null if the caller's channel is of another kind.
  private final Token token;
  private final Duration retryFor;
  private volatile boolean reached;

  private final CallOptions options =
      CallOptions.DEFAULT.withStreamTracerFactory(
          new ClientStreamTracer.Factory() {
            @Override
            public ClientStreamTracer newClientStreamTracer(
                ClientStreamTracer.StreamInfo info, Metadata headers) {
              return new ClientStreamTracer() {
                @Override
                public void outboundHeaders() {
                  reached = true;
                }
              };
            }
          });

  Transport(Channel base, List<ClientInterceptor> interceptors, Token token, Duration retryFor) {
    this.channel =
        ClientInterceptors.intercept(
            ClientInterceptors.intercept(base, new Headers()), interceptors);
    this.managed = base instanceof ManagedChannel own ? own : null;
    this.token = token;
    this.retryFor = retryFor;
  }

  <Q, R> R call(Scope scope, MethodDescriptor<Q, R> method, Q request) {
    return call(scope, method, request, null);
  }

  <Q, R> R call(Scope scope, MethodDescriptor<Q, R> method, Q request, Duration timeout) {
    var deadline = timeout == null ? null : Deadline.after(timeout.toNanos(), TimeUnit.NANOSECONDS);
    var retries = new Retries(scope, deadline);
    Q repeatable = withRequestId(request);
    while (true) {
      scope.check();
      try {
        return scope.enter(
            () ->
                ClientCalls.blockingUnaryCall(
                    channel, method, options.withDeadline(deadline), repeatable));
      } catch (StatusRuntimeException failure) {
        retries.pauseAfter(failure);
      }
    }
  }

  /** One try at a stream. It throws gRPC's own exception, for {@link Retries#pauseAfter}. */
  <Q, R> Iterator<R> stream(Scope scope, MethodDescriptor<Q, R> method, Q request) {
    scope.check();
    return scope.enter(
        () -> ClientCalls.blockingServerStreamingCall(channel, method, options, request));
  }

  Retries retries(Scope scope) {
    return new Retries(scope, null);
  }

  /** Whether a server that was once reached has only gone away. */
  boolean isOutage(CallException failure) {
    return reached && isTransient(failure);
  }

  private boolean isTransient(CallException failure) {
    if (managed != null && managed.isShutdown()) {
      return false;
    }
    return switch (failure.code()) {
      // A server that is stopping cancels the calls that it has not begun.
      case UNAVAILABLE, CANCELLED -> true;
      // So gRPC reports a write to a connection that has just died.
      case UNKNOWN -> failure.getCause().getCause() instanceof IOException;
      // A proxy resets the stream if its server dies.
      case INTERNAL -> failure.getMessage().contains("RST_STREAM");
      case RESOURCE_EXHAUSTED ->
          failure.reason() == ErrorReason.ERROR_REASON_RATE_LIMIT
              || failure.reason() == ErrorReason.ERROR_REASON_STREAM_LIMIT;
      default -> false;
    };
  }

  @SuppressWarnings("unchecked") // A message's builder builds the same type.
  private static <Q> Q withRequestId(Q request) {
    if (request instanceof Message message) {
      var field = message.getDescriptorForType().findFieldByName("request_id");
      if (field != null && !message.hasField(field)) {
        return (Q) message.toBuilder().setField(field, UUID.randomUUID().toString()).build();
      }
    }
    return request;
  }

  /** The back-off of one call or stream. */
  final class Retries {
    private final Scope scope;
    private final Deadline deadline;
    private long waitedMillis;
    private int renewals;

    private Retries(Scope scope, Deadline deadline) {
      this.scope = scope;
      this.deadline = deadline;
    }

    void progressed() {
      waitedMillis = 0;
      renewals = 0;
    }

    /** A token that expired long ago is unknown by now. A second unknown one is simply wrong. */
    private boolean renewsToken(ErrorReason reason) {
      boolean isUnknown = reason == ErrorReason.ERROR_REASON_TOKEN_INVALID && renewals == 0;
      return (isUnknown || reason == ErrorReason.ERROR_REASON_TOKEN_EXPIRED)
          && ++renewals <= RENEWALS
          && token.forget();
    }

    /** Sleeps until the next try is due, or throws the error to give up with. */
    void pauseAfter(StatusRuntimeException status) {
      scope.check();
      var failure = CallException.from(status);
      if (renewsToken(failure.reason())) {
        return;
      }
      long patience =
          Math.min(retryFor.toMillis(), reached ? Long.MAX_VALUE : FIRST_CONTACT.toMillis());
      long step = Math.min(Math.max(waitedMillis / 2, 50), 1000);
      long delay =
          Math.max(
              ThreadLocalRandom.current().nextLong(step / 2, step),
              failure.retryAfter().toMillis());
      waitedMillis += delay;
      if (managed != null && isTransient(failure)) {
        // gRPC's own back-off grows to two minutes: a restarted server would go unnoticed.
        managed.resetConnectBackoff();
      }
      if (!isTransient(failure)
          || waitedMillis > patience
          || (deadline != null && deadline.timeRemaining(TimeUnit.MILLISECONDS) <= delay)) {
        throw failure;
      }
      scope.sleep(Duration.ofMillis(delay));
      scope.check();
    }
  }

  /** It runs after the caller's interceptors, and keeps any header that they have set. */
  private final class Headers implements ClientInterceptor {
    @Override
    public <Q, R> ClientCall<Q, R> interceptCall(
        MethodDescriptor<Q, R> method, CallOptions callOptions, Channel next) {
      var secret = token.get(); // If this throws, no call has been made.
      return new SimpleForwardingClientCall<>(next.newCall(method, callOptions)) {
        @Override
        public void start(Listener<R> listener, Metadata headers) {
          if (!secret.isEmpty()) {
            putIfAbsent(headers, "authorization", "Bearer " + secret);
          }
          W3CTraceContextPropagator.getInstance()
              .inject(io.opentelemetry.context.Context.current(), headers, Transport::putIfAbsent);
          super.start(listener, headers);
        }
      };
    }
  }

  private static void putIfAbsent(Metadata headers, String name, String value) {
    var key = Metadata.Key.of(name, Metadata.ASCII_STRING_MARSHALLER);
    if (!headers.containsKey(key)) {
      headers.put(key, value);
    }
  }
}
