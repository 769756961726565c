package dev.turnkeep.client;

import dev.turnkeep.v1.AgentConfig;
import dev.turnkeep.v1.AgentResult;
import dev.turnkeep.v1.AgentRuntimeServiceGrpc;
import dev.turnkeep.v1.AgentState;
import dev.turnkeep.v1.OnBusy;
import dev.turnkeep.v1.Priority;
import dev.turnkeep.v1.RetryTurnRequest;
import dev.turnkeep.v1.RunRequest;
import dev.turnkeep.v1.RunStreamRequest;
import dev.turnkeep.v1.StartRequest;
import dev.turnkeep.v1.StartResponse;
import dev.turnkeep.v1.StatusRequest;
import dev.turnkeep.v1.ToolSpec;
import dev.turnkeep.v1.WaitRequest;
import dev.turnkeep.v1.WatchRequest;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.UUID;
import java.util.function.Consumer;

/**
 * Describes a turn, to {@link #run}, {@link #stream} or {@link #retry}. Each of those starts a new
 * turn, unless {@link #requestId} is set.
 *
 * <p>{@link #agent}, {@link #model}, {@link #systemPrompt}, {@link #requireApproval} and {@link
 * #tools} change only what they name in the session's config. {@link #config} replaces it whole,
 * and they then apply on top of that.
 */
public final class TurnBuilder {
  private final TurnkeepClient client;
  private final RunStreamRequest.Builder request = RunStreamRequest.newBuilder();
  private final AgentConfig.Builder changes = AgentConfig.newBuilder();
  private final List<Tool> offered = new ArrayList<>();
  private final List<Tool> handlers = new ArrayList<>();
  private Approver approver;

  TurnBuilder(TurnkeepClient client, String task) {
    this.client = client;
    request.setTask(task);
  }

  /** Makes this the next turn of that session. */
  public TurnBuilder sessionId(String id) {
    return request(fields -> fields.setSessionId(id));
  }

  /** Names the session by your own key, and makes it on first use. */
  public TurnBuilder sessionKey(String key) {
    return request(fields -> fields.setSessionKey(key));
  }

  /** Says which end user a new session belongs to. One that exists must be theirs already. */
  public TurnBuilder userId(String id) {
    return request(fields -> fields.setUserId(id));
  }

  /** Replaces the random id, so that a restart of your program can attach to the same turn. */
  public TurnBuilder requestId(String id) {
    return request(fields -> fields.setRequestId(id));
  }

  /** Adds to the agent's prompt for this turn alone. */
  public TurnBuilder instructions(String instructions) {
    return request(fields -> fields.setInstructions(instructions));
  }

  /** A turn of low priority gives way to the others, as a batch should. */
  public TurnBuilder priority(Priority priority) {
    return request(fields -> fields.setPriority(priority));
  }

  /**
   * Sets any field of the request, such as attachments, labels, {@code on_busy} or {@code
   * abort_on_cancel}.
   */
  public TurnBuilder request(Consumer<RunStreamRequest.Builder> edit) {
    edit.accept(request);
    return this;
  }

  /**
   * Builds a config that replaces the session's whole. To change only the fields that it sets, also
   * set {@code merge_config} in {@link #request}.
   */
  public TurnBuilder config(Consumer<AgentConfig.Builder> edit) {
    edit.accept(request.getConfigBuilder());
    return this;
  }

  /** Chooses one of the server's named agents. */
  public TurnBuilder agent(String id) {
    changes.setAgentId(id);
    return this;
  }

  /** Chooses the model, as {@code provider:name}. */
  public TurnBuilder model(String model) {
    changes.setModel(model);
    return this;
  }

  /** Sets the instructions that precede the conversation. */
  public TurnBuilder systemPrompt(String prompt) {
    changes.setSystemPrompt(prompt);
    return this;
  }

  /** Makes calls to these tools, by name or glob, wait for a decision. */
  public TurnBuilder requireApproval(String... names) {
    changes.addAllRequireApproval(List.of(names));
    return this;
  }

  /** Offers tools to the model, and runs their calls. One with a queue is left to a worker. */
  public TurnBuilder tools(Tool... tools) {
    offered.addAll(List.of(tools));
    return this;
  }

  /**
   * Runs calls to tools without offering them: those that a named agent, a subagent or the
   * session's config declares.
   */
  public TurnBuilder handlers(Tool... tools) {
    handlers.addAll(List.of(tools));
    return this;
  }

  /** Answers the turn's approvals. Without it they are left for someone else. */
  public TurnBuilder approver(Approver approver) {
    this.approver = approver;
    return this;
  }

  /** Stores the turn, to run at that time or, if it has passed, now. It does not wait for it. */
  public StartResponse start(Instant at) {
    var plan = plan(request.clone());
    if (!plan.tools().isEmpty() || approver != null) {
      throw new IllegalArgumentException(
          "start waits for nothing, so it takes no approver, and only workers' tools");
    }
    var start = plan.recast(StartRequest.newBuilder());
    start.getStartTimeBuilder().setSeconds(at.getEpochSecond()).setNanos(at.getNano());
    return client.call(AgentRuntimeServiceGrpc.getStartMethod(), start.build());
  }

  /** Returns the turn to read. Read it to its end, or close it. */
  public Turn stream() {
    return new Turn(client, plan(request.clone()), false);
  }

  /**
   * Runs the turn to its end, with its tools and approvals. An interrupted turn is returned.
   *
   * <p>If it waits for something that was not passed here (a tool, an approver, or a {@code
   * Resume}), it is returned with {@code done} false. So is one that is queued behind a turn that
   * needs a person, with {@code blocked_by_turn_id}. Answer what is pending, then run it again with
   * the same {@link #requestId}. If a pending call has a {@code question}, the user's next message
   * answers it.
   *
   * @throws TurnFailedException if the turn fails
   * @throws CallException if it is refused, or the server is lost for good
   */
  public AgentResult run() {
    var plan = plan(request.clone().setSkipDeltas(true));
    if (request.getAbortOnCancel()) { // Only a stream can ask for that, and must stay to the end.
      try (var turn = new Turn(client, plan, false)) {
        return turn.result();
      }
    }
    var result = runPastToolsAhead(plan.recast(RunRequest.newBuilder()).build());
    while (plan.canMoveOn(result)) {
      try (var turn = new Turn(client, plan, true)) {
        result = turn.serve();
      }
    }
    return client.outcome(result);
  }

  /** Repeats {@code Run} at each new event, while the turn ahead waits only for a tool. */
  private AgentResult runPastToolsAhead(RunRequest run) {
    while (true) {
      var result = client.call(AgentRuntimeServiceGrpc.getRunMethod(), run).getResult();
      if (result.getBlockedByTurnId().isEmpty() || waitsBehindPerson(result)) {
        return result;
      }
      var news =
          WatchRequest.newBuilder()
              .setSessionId(result.getSessionId())
              .setAfterSequence(result.getLastSequence());
      try (var events = client.watch(news.build())) {
        events.iterator().hasNext();
      }
    }
  }

  /** Whether the turn ahead waits for an approval, an answer or a {@code Resume}. */
  private boolean waitsBehindPerson(AgentResult queued) {
    var status = StatusRequest.newBuilder().setSessionId(queued.getSessionId()).build();
    var session = client.call(AgentRuntimeServiceGrpc.getStatusMethod(), status).getSession();
    return session.getTurnId().equals(queued.getBlockedByTurnId())
        && (!Plan.awaited(session.getPendingApprovalsList()).isEmpty()
            || session.getPendingToolCallsList().stream().anyMatch(Plan::isQuestion)
            || session.getState() == AgentState.AGENT_STATE_PAUSED);
  }

  /**
   * As {@link #run}, but goes on from a failed or interrupted turn. An empty {@code turnId} is the
   * session's last. A {@code context_json} is only for your own tools: the server has kept the
   * turn's.
   */
  public AgentResult retry(String sessionId, String turnId) {
    var plan = plan(request.clone().setSessionId(sessionId));
    for (var field : plan.request().getAllFields().keySet()) {
      var name = field.getName();
      if (RetryTurnRequest.getDescriptor().findFieldByName(name) == null
          && !name.equals("context_json")) {
        throw new IllegalArgumentException(
            "a retry takes no " + name + ": it goes on with what the turn had");
      }
    }
    var retry = plan.recast(RetryTurnRequest.newBuilder()).setTurnId(turnId).build();
    var started = client.call(AgentRuntimeServiceGrpc.getRetryTurnMethod(), retry);
    var wait = WaitRequest.newBuilder().setSessionId(sessionId).setTurnId(started.getTurnId());
    var result = client.call(AgentRuntimeServiceGrpc.getWaitMethod(), wait.build()).getResult();
    while (plan.canMoveOn(result)) {
      try (var turn = new Turn(client, plan, result)) {
        result = turn.serve();
      }
    }
    return client.outcome(result);
  }

  private Plan plan(RunStreamRequest.Builder fields) {
    var all = new ArrayList<>(offered);
    all.addAll(handlers);
    var local = Tool.byName(all);
    var loose = changes.clone();
    for (Tool tool : offered) {
      loose.addClientTools(tool.spec());
      if (!tool.spec().getQueue().isEmpty()) {
        local.remove(tool.spec().getName());
      } else if (tool.spec().getBackground()) {
        throw new IllegalArgumentException(
            tool.spec().getName() + ": a background call outlasts its turn; give it a queue");
      }
    }
    boolean whole = fields.hasConfig();
    apply(loose.build(), fields);
    boolean merged = !whole && fields.hasConfig();
    boolean continues = !fields.getSessionId().isEmpty() || !fields.getSessionKey().isEmpty();
    boolean inheritsTools = merged && (!offered.isEmpty() || (continues && !loose.hasAgentId()));
    if (fields.getOnBusy() == OnBusy.ON_BUSY_STEER && (!local.isEmpty() || approver != null)) {
      throw new IllegalArgumentException(
          "a message that steers takes no tools or approver: its turn has a caller");
    }
    if (fields.getRequestId().isEmpty()) {
      fields.setRequestId(UUID.randomUUID().toString());
    }
    return new Plan(fields.build(), local, approver, inheritsTools);
  }

  /**
   * Puts changes on top of the request's config or, with none, has the server put them on the
   * session's.
   */
  private static void apply(AgentConfig changes, RunStreamRequest.Builder fields) {
    if (changes.equals(AgentConfig.getDefaultInstance())) {
      return;
    }
    if (!fields.hasConfig()) {
      fields.setMergeConfig(true);
    }
    var names = changes.getClientToolsList().stream().map(ToolSpec::getName).toList();
    var kept =
        fields.getConfig().getClientToolsList().stream()
            .filter(tool -> !names.contains(tool.getName()))
            .toList();
    fields.getConfigBuilder().clearClientTools().addAllClientTools(kept).mergeFrom(changes);
  }
}
