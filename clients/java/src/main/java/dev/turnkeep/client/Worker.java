package dev.turnkeep.client;

import dev.turnkeep.v1.HeartbeatToolCallRequest;
import dev.turnkeep.v1.PollToolCallRequest;
import dev.turnkeep.v1.PollToolCallResponse;
import dev.turnkeep.v1.RespondToolCallRequest;
import dev.turnkeep.v1.ToolWorkerServiceGrpc;
import io.grpc.MethodDescriptor;
import io.opentelemetry.api.trace.propagation.W3CTraceContextPropagator;
import io.opentelemetry.context.propagation.TextMapGetter;
import java.lang.System.Logger.Level;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;

/** Runs the tool calls that arrive on a queue. Make one with {@link TurnkeepClient#worker}. */
public final class Worker implements AutoCloseable {
  private static final TextMapGetter<Map<String, String>> TRACE_HEADERS =
      new TextMapGetter<>() {
        @Override
        @SuppressWarnings("deprecation") // Older versions of OpenTelemetry require it.
        public Iterable<String> keys(Map<String, String> headers) {
          return headers.keySet();
        }

        @Override
        public String get(Map<String, String> headers, String name) {
          return headers.get(name);
        }
      };

  private final TurnkeepClient client;
  private final PollToolCallRequest request;
  private final Map<String, Tool> tools;
  private final int concurrency;
  private final Duration drain;
  private final Semaphore slots;
  private final Scope polling;
  private final Scope working;

  private Worker(Builder settings) {
    client = settings.client;
    request =
        PollToolCallRequest.newBuilder().setQueue(settings.queue).setWorkerId(settings.id).build();
    tools = Tool.byName(settings.tools);
    concurrency = settings.concurrency;
    drain = settings.drain;
    slots = new Semaphore(concurrency);
    polling = Scope.root().until(client.closing);
    working = Scope.root().until(client.closing);
  }

  /**
   * Serves the queue until the worker or its client is closed, or this thread is interrupted. It
   * outlasts any outage of a server that it has once reached, and keeps its results until they can
   * be sent.
   *
   * @throws CallException if there never was a server, or it refuses the worker
   */
  public void run() {
    try {
      while (!polling.isCancelled()) {
        slots.acquire(); // A call is taken only when it can start.
        boolean started = false;
        try {
          var job = poll();
          started = job.hasCall() && client.spawn(() -> answer(job));
        } finally {
          if (!started) {
            slots.release();
          }
        }
      }
    } catch (InterruptedException interrupted) {
      Thread.currentThread().interrupt();
    } finally {
      close();
    }
  }

  /**
   * Takes no more calls, lets those that it has finish, and cancels any that outlast the drain
   * time. Any thread but a tool's may call it, such as a shutdown hook.
   */
  @Override
  public synchronized void close() {
    polling.close();
    boolean interrupted = Thread.interrupted(); // An interrupt that stopped run() still drains.
    boolean idle = false;
    try {
      idle = slots.tryAcquire(concurrency, drain.toNanos(), TimeUnit.NANOSECONDS);
    } catch (InterruptedException again) {
      interrupted = true;
    }
    working.close();
    if (!idle) {
      slots.acquireUninterruptibly(concurrency);
    }
    slots.release(concurrency);
    if (interrupted) {
      Thread.currentThread().interrupt();
    }
  }

  /** Empty if no call came. */
  private PollToolCallResponse poll() {
    try {
      return outlast(polling, ToolWorkerServiceGrpc.getPollToolCallMethod(), request);
    } catch (CallException failure) {
      if (!polling.isCancelled() && !Thread.currentThread().isInterrupted()) {
        throw failure;
      }
      return PollToolCallResponse.getDefaultInstance();
    }
  }

  /** Repeats a call through any outage of a server that was once reached, until the scope ends. */
  private <Q, R> R outlast(Scope scope, MethodDescriptor<Q, R> method, Q message) {
    while (true) {
      try {
        return client.transport.call(scope, method, message);
      } catch (CallException failure) {
        scope.check();
        if (!client.transport.isOutage(failure)) {
          throw failure;
        }
        TurnkeepClient.LOG.log(
            Level.WARNING, "the worker is still waiting for its server: {0}", failure.getMessage());
        scope.sleep(failure.retryAfter().plusSeconds(1));
      }
    }
  }

  private void answer(PollToolCallResponse job) {
    var trace =
        W3CTraceContextPropagator.getInstance()
            .extract(
                io.opentelemetry.context.Context.root(), job.getTraceContextMap(), TRACE_HEADERS);
    // Heartbeats go on until the result is stored: a large one takes time to send.
    try (var scope = working.child(trace);
        var beating = scope.detached()) {
      client.spawn(() -> heartbeat(job, beating, scope));
      var context =
          new ToolContext(
              scope, job.getCall(), job.getSessionId(), job.getContextJson(), job.getUserId());
      new ToolRun(client, context, () -> recheck(job, scope))
          .runAndSend(
              tools.get(job.getCall().getName()),
              working,
              (sending, result) -> {
                var response =
                    RespondToolCallRequest.newBuilder().setToken(job.getToken()).setResult(result);
                return outlast(
                    sending, ToolWorkerServiceGrpc.getRespondToolCallMethod(), response.build());
              });
    } catch (CallException unsent) {
      // It was logged, and the server settles the call as unknown. Other calls go on.
    } finally {
      slots.release();
    }
  }

  /** Reading large arguments may have taken long enough for the call to go to another worker. */
  private void recheck(PollToolCallResponse job, Scope call) {
    var beat = HeartbeatToolCallRequest.newBuilder().setToken(job.getToken()).build();
    if (outlast(call, ToolWorkerServiceGrpc.getHeartbeatToolCallMethod(), beat).getCancelled()) {
      call.settle();
    }
  }

  /** Keeps the call with this worker, and cancels it when the server says that it is not. */
  private void heartbeat(PollToolCallResponse job, Scope beating, Scope call) {
    var interval =
        job.hasHeartbeatInterval()
            ? CallException.duration(job.getHeartbeatInterval())
            : Duration.ofSeconds(10);
    var beat = HeartbeatToolCallRequest.newBuilder().setToken(job.getToken()).build();
    for (var pause = interval; beating.sleep(pause); ) {
      long start = System.nanoTime();
      boolean cancelled;
      try {
        cancelled =
            client
                .transport
                .call(beating, ToolWorkerServiceGrpc.getHeartbeatToolCallMethod(), beat, interval)
                .getCancelled();
      } catch (CallException failure) {
        cancelled = failure.wasOvertaken();
      }
      if (cancelled) {
        call.settle();
        return;
      }
      pause = interval.minusNanos(System.nanoTime() - start);
    }
  }

  /** Describes a worker. */
  public static final class Builder {
    private final TurnkeepClient client;
    private final String queue;
    private final List<Tool> tools = new ArrayList<>();
    private int concurrency = 16;
    private String id = UUID.randomUUID().toString();
    private Duration drain = Duration.ofSeconds(30);

    Builder(TurnkeepClient client, String queue) {
      this.client = client;
      this.queue = queue;
    }

    /** Adds tools. A call to any other is answered with an error. */
    public Builder tools(Tool... more) {
      tools.addAll(List.of(more));
      return this;
    }

    /** The most calls at once: 16 by default. */
    public Builder concurrency(int calls) {
      concurrency = calls;
      return this;
    }

    /** Names the worker for sticky tools. The default is random. */
    public Builder id(String name) {
      id = name;
      return this;
    }

    /** How long running calls may go on once the worker is closed: 30 seconds by default. */
    public Builder drain(Duration time) {
      drain = time;
      return this;
    }

    /** Makes the worker. It takes no call until {@link Worker#run}. */
    public Worker build() {
      if (tools.isEmpty() || concurrency < 1) {
        throw new IllegalArgumentException(
            "a worker needs a tool, and a concurrency of at least 1");
      }
      return new Worker(this);
    }
  }
}
