package dev.turnkeep.client;

import com.google.protobuf.ByteString;
import dev.turnkeep.v1.AgentResult;
import dev.turnkeep.v1.AgentRuntimeServiceGrpc;
import dev.turnkeep.v1.ErrorReason;
import dev.turnkeep.v1.InterruptRequest;
import dev.turnkeep.v1.ListTurnsRequest;
import dev.turnkeep.v1.ListTurnsResponse;
import dev.turnkeep.v1.TurnSummary;
import dev.turnkeep.v1.WatchFeedRequest;
import dev.turnkeep.v1.WatchRequest;
import dev.turnkeep.v1.WatchResponse;
import io.grpc.Channel;
import io.grpc.ChannelCredentials;
import io.grpc.ClientInterceptor;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.ManagedChannel;
import io.grpc.MethodDescriptor;
import io.grpc.TlsChannelCredentials;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.TimeUnit;
import java.util.function.LongFunction;
import java.util.function.Supplier;
import java.util.stream.Stream;

/**
 * A connection to a turnkeep server, which threads may share. It takes and returns the generated
 * messages of {@code dev.turnkeep.v1}.
 *
 * <p>Calls block. Interrupting the thread, or cancelling its gRPC {@code Context}, ends one with a
 * {@link CallException}.
 */
public final class TurnkeepClient implements AutoCloseable {
  /** Where a server listens unless it is told otherwise. */
  public static final String DEFAULT_ADDRESS = "127.0.0.1:50051";

  static final System.Logger LOG = System.getLogger("dev.turnkeep.client");

  final Transport transport;
  final Claims claims = new Claims();
  final Scope closing = Scope.root();
  final ScheduledExecutorService timer =
      Executors.newSingleThreadScheduledExecutor(daemons("turnkeep-timer"));
  private final ExecutorService jobs = Executors.newCachedThreadPool(daemons("turnkeep-tool"));
  private final Scope closed = Scope.root(); // After closing, once the tools have answered.
  private final ManagedChannel owned; // Null if the channel is the caller's.

  private TurnkeepClient(Builder settings, Channel channel, ManagedChannel owned) {
    this.owned = owned;
    transport =
        new Transport(
            channel, List.copyOf(settings.interceptors), settings.token, settings.retryFor);
  }

  /** Begins a client for a gRPC target, such as {@code host:port}. It connects on first use. */
  public static Builder builder(String address) {
    return new Builder(Objects.requireNonNull(address, "address"), null);
  }

  /** Begins a client on your channel, which it leaves for you to close. */
  public static Builder builder(Channel channel) {
    return new Builder(null, Objects.requireNonNull(channel, "channel"));
  }

  /** Begins a turn with the user's message. */
  public TurnBuilder turn(String task) {
    return new TurnBuilder(this, task);
  }

  /** Begins a turn with no message, for {@link TurnBuilder#retry}. */
  public TurnBuilder turn() {
    return turn("");
  }

  /** Begins a worker for the tools of that queue. */
  public Worker.Builder worker(String queue) {
    return new Worker.Builder(this, queue);
  }

  /** Follows the turns and approvals of all the caller's sessions. */
  public FeedStream feed(WatchFeedRequest request) {
    return new FeedStream(transport, Scope.current().until(closing), request);
  }

  /** Ends that turn, or withdraws it if it has not begun. Reports false if it had ended. */
  public boolean interrupt(String sessionId, String turnId, String reason) {
    var request =
        InterruptRequest.newBuilder().setSessionId(sessionId).setTurnId(turnId).setReason(reason);
    return call(AgentRuntimeServiceGrpc.getInterruptMethod(), request.build()).getInterrupted();
  }

  /** Follows a session's log. */
  public EventStream watch(WatchRequest request) {
    var scope = Scope.current().until(closing);
    return new EventStream(scope, watcher(scope, request)::next);
  }

  EventReader<WatchResponse> watcher(Scope scope, WatchRequest request) {
    LongFunction<Iterator<WatchResponse>> open =
        cursor -> {
          var rest = request.toBuilder().setBatchEvents(true);
          rest.setAfterSequence(Math.max(cursor, request.getAfterSequence()));
          return transport.stream(scope, AgentRuntimeServiceGrpc.getWatchMethod(), rest.build());
        };
    return new EventReader<>(
        transport,
        scope,
        request.getSkipDeltas(),
        open,
        response -> EventReader.eventsIn(response.getEventsList(), response.getEvent()));
  }

  /**
   * Every turn that passes the filters, newest first. Pages are read as the stream needs them.
   *
   * @throws TurnkeepException soon after an upgrade, while some turns would be missing
   */
  public Stream<TurnSummary> turns(ListTurnsRequest filters) {
    return Stream.iterate(
            wholePage(filters),
            Objects::nonNull,
            page ->
                page.getNextPageToken().isEmpty()
                    ? null
                    : wholePage(filters.toBuilder().setPageToken(page.getNextPageToken()).build()))
        .flatMap(page -> page.getTurnsList().stream());
  }

  private ListTurnsResponse wholePage(ListTurnsRequest request) {
    var page = call(AgentRuntimeServiceGrpc.getListTurnsMethod(), request);
    if (page.getIncomplete()) {
      var message = "the server is still indexing an older release's turns; ask again soon";
      throw new TurnkeepException(message, ErrorReason.ERROR_REASON_UNSPECIFIED, null);
    }
    return page;
  }

  /** Answers a pending approval of any session. */
  public void confirm(String sessionId, String toolCallId, Decision decision) {
    call(
        AgentRuntimeServiceGrpc.getConfirmToolCallMethod(),
        decision.request(sessionId, toolCallId));
  }

  /** Returns an attachment, or a field that was too large to show. */
  public ByteString readBlob(String sessionId, String blobId) {
    try (var scope = Scope.current().until(closed)) {
      return new Blobs(transport, scope).read(sessionId, blobId);
    }
  }

  /**
   * Sends any unary RPC, such as {@code AgentRuntimeServiceGrpc.getStatusMethod()}, with the token,
   * a {@code request_id}, retries and typed errors. The response comes as it was sent, with
   * previews and blob ids.
   */
  public <Q, R> R call(MethodDescriptor<Q, R> method, Q request) {
    return call(method, request, null);
  }

  /** The same, with a limit on the time of all its tries. */
  public <Q, R> R call(MethodDescriptor<Q, R> method, Q request, Duration timeout) {
    if (method.getType() != MethodDescriptor.MethodType.UNARY) {
      throw new IllegalArgumentException(
          method.getBareMethodName() + " streams: use a stub on channel()");
    }
    try (var scope = Scope.current().until(closed)) {
      return transport.call(scope, method, request, timeout);
    }
  }

  /** A channel for any generated stub, with the token and the trace context but no retries. */
  public Channel channel() {
    return transport.channel;
  }

  /**
   * Ends the client's streams and workers, interrupts its tools, and waits for them to return and
   * send their results. The turns themselves go on. A tool or an approver must not call it.
   */
  @Override
  public void close() {
    closing.close();
    jobs.shutdown();
    try {
      jobs.awaitTermination(Long.MAX_VALUE, TimeUnit.NANOSECONDS);
    } catch (InterruptedException interrupted) {
      Thread.currentThread().interrupt();
    }
    closed.close();
    timer.shutdownNow();
    if (owned != null) {
      owned.shutdownNow();
    }
  }

  /** Runs a job that {@link #close} waits for. Reports false if the client is closed. */
  boolean spawn(Runnable job) {
    try {
      jobs.execute(job);
      return true;
    } catch (RejectedExecutionException shutDown) {
      return false;
    }
  }

  AgentResult outcome(AgentResult result) {
    try (var scope = Scope.current().until(closed)) {
      return TurnFailedException.unlessFailed(
          new Blobs(transport, scope).fill(result.getSessionId(), result));
    }
  }

  private static ThreadFactory daemons(String name) {
    return job -> {
      var thread = new Thread(job, name);
      thread.setDaemon(true);
      return thread;
    };
  }

  /** Describes a client. */
  public static final class Builder {
    private final String address;
    private final Channel channel;
    private final List<ClientInterceptor> interceptors = new ArrayList<>();
    private Token token = new Token("");
    private ChannelCredentials tls;
    private Duration keepalive;
    private Duration retryFor = Duration.ofMinutes(1);

    private Builder(String address, Channel channel) {
      this.address = address;
      this.channel = channel;
    }

    /** Sends the token with each call, as a bearer's. Null or empty sends none. */
    public Builder token(String secret) {
      token = new Token(secret);
      return this;
    }

    /**
     * Asks for a token before the first call, and again when the server refuses that one. Several
     * threads may ask at once.
     */
    public Builder tokenSource(Supplier<String> source) {
      token = new Token(source);
      return this;
    }

    /** Encrypts the connection, and trusts the system's roots. */
    public Builder tls() {
      return tls(TlsChannelCredentials.create());
    }

    /** Encrypts the connection with your own roots or client certificate. */
    public Builder tls(ChannelCredentials credentials) {
      tls = Objects.requireNonNull(credentials, "credentials");
      return this;
    }

    /** Encrypts the connection, and trusts only the certificates in that PEM file. */
    public Builder caFile(Path path) throws IOException {
      // Some editors start a file with a byte order mark, which Java's parser refuses.
      var pem = Files.readString(path).replace("\uFEFF", "").getBytes(StandardCharsets.UTF_8);
      var roots = new ByteArrayInputStream(pem);
      return tls(TlsChannelCredentials.newBuilder().trustManager(roots).build());
    }

    /** The time between pings during a call: 30 seconds by default, and 10 at least. */
    public Builder keepalive(Duration interval) {
      keepalive = interval;
      return this;
    }

    /**
     * How long one call or stream waits, in all, for a server that has gone away: a minute by
     * default.
     */
    public Builder retryFor(Duration patience) {
      retryFor = patience;
      return this;
    }

    /** Adds gRPC interceptors, which see each try of each call. */
    public Builder interceptors(ClientInterceptor... more) {
      interceptors.addAll(List.of(more));
      return this;
    }

    /** Makes the client. */
    public TurnkeepClient build() {
      if (channel != null) {
        if (tls != null || keepalive != null) {
          throw new IllegalArgumentException(
              "with your own channel, set TLS and keepalive on that channel");
        }
        return new TurnkeepClient(this, channel, null);
      }
      var ping = Objects.requireNonNullElse(keepalive, Duration.ofSeconds(30));
      var owned =
          Grpc.newChannelBuilder(address, tls != null ? tls : InsecureChannelCredentials.create())
              .keepAliveTime(ping.toNanos(), TimeUnit.NANOSECONDS)
              .build();
      return new TurnkeepClient(this, owned, owned);
    }
  }
}
