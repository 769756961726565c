package dev.turnkeep.client;

import io.grpc.Context;
import io.grpc.Contexts;
import io.grpc.Status;
import java.time.Duration;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Supplier;

/** What a piece of work takes from thread to thread: its cancellation, and its trace. */
final class Scope implements AutoCloseable {
  /** Why a scope was cancelled. */
  static final class Cause extends Exception {
    private static final long serialVersionUID = 1;
    final boolean settled;

    private Cause(String message, boolean settled, RuntimeException failure) {
      super(message, failure, false, false);
      this.settled = settled;
    }
  }

  private final Context.CancellableContext context;
  private final io.opentelemetry.context.Context trace;

  private Scope(Context parent, io.opentelemetry.context.Context trace) {
    this.context = parent.withCancellation();
    this.trace = trace;
  }

  static Scope root() {
    return new Scope(Context.ROOT, io.opentelemetry.context.Context.root());
  }

  /** The calling thread's gRPC and OpenTelemetry contexts. */
  static Scope current() {
    return new Scope(Context.current(), io.opentelemetry.context.Context.current());
  }

  Scope child() {
    return new Scope(context, trace);
  }

  Scope child(io.opentelemetry.context.Context otherTrace) {
    return new Scope(context, otherTrace);
  }

  /** The same values and trace, but not cancelled with this one. */
  Scope detached() {
    return new Scope(context.fork(), trace);
  }

  /** Makes this scope also end when the other does. */
  Scope until(Scope other) {
    whenEnds(other, this::close);
    return this;
  }

  /** Makes this scope end a grace period after the other does. */
  Scope until(Scope other, Duration grace, ScheduledExecutorService timer) {
    whenEnds(
        other,
        () -> {
          var closing = timer.schedule(this::close, grace.toNanos(), TimeUnit.NANOSECONDS);
          context.addListener(ended -> closing.cancel(false), Runnable::run);
        });
    return this;
  }

  private void whenEnds(Scope other, Runnable action) {
    Context.CancellationListener listener = ended -> action.run();
    other.context.addListener(listener, Runnable::run);
    context.addListener(ended -> other.context.removeListener(listener), Runnable::run);
  }

  @Override
  public void close() {
    if (!context.isCancelled()) {
      context.cancel(new Cause("closed by the caller", false, null));
    }
  }

  /** Cancels work on a call that needs no answer any more. */
  void settle() {
    context.cancel(new Cause("the call was settled", true, null));
  }

  /** Makes whoever waits in this scope throw the failure. */
  void fail(RuntimeException failure) {
    context.cancel(new Cause("failed", false, failure));
  }

  boolean isCancelled() {
    return context.isCancelled();
  }

  boolean isSettled() {
    return context.cancellationCause() instanceof Cause cause && cause.settled;
  }

  /** Throws if this scope is cancelled, or this thread interrupted. */
  void check() {
    Status status;
    if (context.cancellationCause() instanceof Cause cause) {
      if (cause.getCause() instanceof RuntimeException failure) {
        throw failure;
      }
      status = Status.CANCELLED.withDescription(cause.getMessage());
    } else if (context.isCancelled()) {
      status = Contexts.statusFromCancelled(context);
    } else if (Thread.currentThread().isInterrupted()) {
      status = Status.CANCELLED.withDescription("the thread was interrupted");
    } else {
      return;
    }
    throw CallException.from(status.asRuntimeException());
  }

  /** Reports false if it was cut short, and then {@link #check} throws. */
  boolean sleep(Duration length) {
    var cancelled = new CountDownLatch(1);
    Context.CancellationListener listener = ended -> cancelled.countDown();
    context.addListener(listener, Runnable::run);
    try {
      return !cancelled.await(length.toNanos(), TimeUnit.NANOSECONDS);
    } catch (InterruptedException interrupted) {
      Thread.currentThread().interrupt();
      return false;
    } finally {
      context.removeListener(listener);
    }
  }

  /** Runs the client's own code: the gRPC calls that it starts belong to this scope. */
  <T> T enter(Supplier<T> work) {
    var before = context.attach();
    try {
      return trace.wrapSupplier(work).get();
    } finally {
      context.detach(before);
    }
  }

  /** Runs the caller's code, on one of the client's threads. Cancelling interrupts it. */
  <T> T interruptibly(Callable<T> work) throws Exception {
    var thread = new AtomicReference<>(Thread.currentThread());
    Context.CancellationListener interrupt =
        ended -> {
          synchronized (thread) {
            if (thread.get() != null) {
              thread.get().interrupt();
            }
          }
        };
    context.addListener(interrupt, Runnable::run);
    try {
      return context.call(trace.wrap(work));
    } finally {
      context.removeListener(interrupt);
      synchronized (thread) { // No interrupt may land on the sending of the answer.
        thread.set(null);
        Thread.interrupted();
      }
    }
  }
}
