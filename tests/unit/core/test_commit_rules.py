"""What goes into a commit beside its records: the head, the tallies, and whether it winds down."""

from dataclasses import replace

import pytest

from turnkeep import v1
from turnkeep_server.core.log.conversation.replies import Reply, RequestedCall
from turnkeep_server.core.log.head import Head
from turnkeep_server.core.log.tree import Tree
from turnkeep_server.core.rules import admission, progress, work
from turnkeep_server.core.rules.change import Change, Circumstances
from turnkeep_server.core.rules.commands import control
from turnkeep_server.core.rules.configs.agents import Agents
from turnkeep_server.core.rules.summaries import heads, tallies
from turnkeep_server.core.rules.summaries.heads import Decider
from turnkeep_server.stored.v1.record_pb2 import Origin, Record

ROOT, NOW, GENERATION = "ses_1", 10**15, 8
ABLE = Circumstances(NOW, Agents("some:model"), GENERATION, True, False, lambda *_: None)
FULL = replace(ABLE, can_run=False)
HOLDING = replace(ABLE, holds_lease=True)
DRAINING = replace(HOLDING, can_run=False)
ELSEWHERE = replace(FULL, leased_elsewhere=True)
REVOKING = replace(FULL, revokes_lease=True)
TOOLS = [{"name": "endless"}, {"name": "timed", "timeout": {"seconds": 5}}]


def create(**config):
    origin = Origin(owner="acme", config=v1.AgentConfig(client_tools=TOOLS, **config))
    return lambda change: admission.create_session(change, change.root, origin)


def send(on_busy=v1.ON_BUSY_QUEUE):
    def step(change):
        message = admission.Incoming(f"turn_{change.root.sequence:016}", "hi", on_busy=on_busy)
        admission.admit(change, change.root, message)

    return step


def reply(*tools):
    answer = Reply("some:model", "ok", "", [RequestedCall(name, "{}") for name in tools])
    return lambda change: work.model_replied(
        change, change.root, change.root.active.message_id, answer
    )


def interrupt(change):
    control.interrupt(change, change.root, "", "enough")


def stop(change):
    control.stop(change, change.root)


def pause(change):
    control.pause(change, change.root)


IDLE = [create()]
RUNNING = [*IDLE, send()]
WAITING = [*RUNNING, reply("timed")]


def change_after(earlier, step, circumstances):
    """The change that the step makes, once an able server has taken the earlier ones."""
    tree = Tree(ROOT)
    for each in earlier:
        decided(tree, each, ABLE).adopt()
    return decided(tree, step, circumstances)


def decided(tree, step, circumstances):
    change = Change(tree, circumstances)
    step(change)
    progress.advance(change, change.root)
    return change


@pytest.mark.parametrize(
    ("head", "in_flight", "decider", "facts", "because"),
    [
        ({}, False, {}, "can_run", "capacity"),
        ({}, False, {"has_room": False}, "", "capacity"),
        ({}, False, {"owner_has_room": False}, "", "owner_limit"),
        ({}, True, {}, "", "capacity"),  # Only a claim may recover it.
        ({}, False, {"may_revoke": True}, "can_run", "capacity"),
        ({"holder": "other"}, False, {}, "", "capacity"),
        ({"holder": "other"}, True, {}, "leased_elsewhere", "capacity"),
        ({"holder": "other"}, True, {"may_revoke": True}, "revokes_lease", "capacity"),
        ({"home": "there"}, False, {"home": "here"}, "", "files_elsewhere"),
        ({"home": "here"}, False, {"home": "here"}, "can_run", "capacity"),
        ({"home": "there"}, False, {"home": None}, "can_run", "capacity"),
    ],
)
def test_what_a_head_allows_a_server_without_the_lease(head, in_flight, decider, facts, because):
    head = Head(ROOT, "acme", generation=7, **head)
    standing = heads.standing(head, in_flight, Decider(**decider))
    assert [name for name, value in standing._asdict().items() if value is True] == facts.split()
    assert (standing.generation, standing.cannot_run_because) == (8, because)


@pytest.mark.parametrize(
    ("decider", "can_run"),
    [
        ({}, True),
        ({"has_room": False}, True),
        ({"may_revoke": True}, True),
        ({"is_draining": True}, False),
    ],
)
def test_the_holder_of_a_lease_may_run_until_it_drains(decider, can_run):
    head = Head(ROOT, "acme", generation=7, holder="me")
    standing = heads.standing(head, True, Decider(lease_generation=7, **decider))
    assert (standing.generation, standing.holds_lease, standing.can_run) == (7, True, can_run)
    assert not (standing.leased_elsewhere or standing.revokes_lease)


# What came before, its holder, the step and who decides it; then holder, generation and wake time.
LEASES = {
    "an idle session": ([], "", create(), ABLE, ("", 7, None)),
    "a turn starts": (IDLE, "", send(), ABLE, ("me", 8, None)),
    "a turn finds no room": (IDLE, "", send(), FULL, ("", 7, NOW)),
    "a turn ends": (RUNNING, "me", reply(), HOLDING, ("", 7, None)),
    "the next turn follows": ([*RUNNING, send()], "me", reply(), HOLDING, ("me", 8, None)),
    "the next turn meets a drain": ([*RUNNING, send()], "me", reply(), DRAINING, ("", 7, NOW)),
    "work goes on in a drain": (RUNNING, "me", send(), DRAINING, ("me", 8, None)),
    "a turn waits for its caller": (
        RUNNING,
        "me",
        reply("timed"),
        HOLDING,
        ("", 7, NOW + 5 * 10**6),
    ),
    "another holds the lease": (RUNNING, "other", send(), ELSEWHERE, ("other", 7, None)),
    "a lease is revoked": (RUNNING, "other", interrupt, REVOKING, ("", 8, None)),
    "work has lost its holder": (RUNNING, "", send(), FULL, ("", 7, NOW)),
}


@pytest.mark.parametrize("case", LEASES)
def test_the_lease_follows_the_work(case):
    earlier, holder, step, circumstances, expected = LEASES[case]
    before = Head(ROOT, "", version=3, generation=7, holder=holder)
    head, wake_time = heads.after(change_after(earlier, step, circumstances), before, "me", "here")
    assert (head.holder, head.generation, wake_time) == expected
    assert (head.root_id, head.owner, head.version) == (ROOT, "acme", 4)


@pytest.mark.parametrize(("step", "crashes"), [(send(), 2), (reply(), 0)])
def test_only_progress_clears_the_count_of_crashes(step, crashes):
    change = change_after(RUNNING, step, HOLDING)
    assert heads.after(change, Head(ROOT, "acme", crashes=2), "me", "")[0].crashes == crashes


def cli_reports_its_session(change):
    change.announce(change.root, control=Record(control={"backend_session_id": "s"}).control)


@pytest.mark.parametrize(
    ("earlier", "step", "before", "home"),
    [
        (IDLE, send(), "", ""),
        ([create(backend="cli")], send(), "", "here"),
        ([create(backend="cli")], send(), "there", "there"),
        ([create(backend="cli"), send()], cli_reports_its_session, "there", "here"),
    ],
)
def test_a_trees_home_is_where_its_cli_last_ran(earlier, step, before, home):
    change = change_after(earlier, step, HOLDING)
    assert heads.after(change, Head(ROOT, "acme", home=before), "me", "here")[0].home == home


@pytest.mark.parametrize(
    ("before", "step", "format"),
    [(0, create(), 1), (0, create(budget={"max_model_calls": 1}), 2), (2, create(), 2)],
)
def test_a_tree_needs_the_newest_format_that_it_has_ever_used(before, step, format):
    change = change_after([], step, ABLE)
    assert heads.after(change, Head(ROOT, "", format=before), "me", "")[0].format == format


# What came before, the step and who decides it; then what it adds, and whether it winds down.
COUNTS = {
    "a session is made": ([], create(), ABLE, {}, False),
    "a turn starts at once": (IDLE, send(), ABLE, {}, False),
    "a turn finds no room": (IDLE, send(), FULL, {"queued": 1}, False),
    "a turn queues behind another": (RUNNING, send(), HOLDING, {"queued": 1}, False),
    "a turn ends": (RUNNING, reply(), HOLDING, {}, True),
    "the next turn follows": ([*RUNNING, send()], reply(), HOLDING, {"queued": -1}, True),
    "a turn waits for its caller": (RUNNING, reply("endless"), HOLDING, {"waiting": 1}, False),
    "a waiting turn is paused": (WAITING, pause, ABLE, {}, False),
    "a waiting turn is interrupted": (WAITING, interrupt, ABLE, {"waiting": -1}, True),
    "another server is asked to end a turn": (RUNNING, interrupt, ELSEWHERE, {}, True),
    "a message displaces a turn": (
        WAITING,
        send(v1.ON_BUSY_INTERRUPT),
        ABLE,
        {"waiting": -1},
        False,
    ),
    "nothing is there to interrupt": (IDLE, interrupt, ABLE, {}, False),
    "an idle session is stopped": (IDLE, stop, ABLE, {}, True),
    "a busy one is": ([*WAITING, send(), send()], stop, ABLE, {"queued": -2, "waiting": -1}, True),
}


@pytest.mark.parametrize("case", COUNTS)
def test_what_a_change_adds_to_the_tallies_and_whether_it_winds_down(case):
    earlier, step, circumstances, added, winds_down = COUNTS[case]
    change = change_after(earlier, step, circumstances)
    assert (tallies.added_by(change), control.winds_down(change)) == (added, winds_down)


@pytest.mark.parametrize(
    ("state", "queued", "added"),
    [
        ("STOPPED", 0, {}),
        ("RUNNING", 2, {"queued": -2}),
        ("WAITING_APPROVAL", 0, {"waiting": -1}),
        ("PAUSED", 1, {"queued": -1, "waiting": -1}),
    ],
)
def test_a_release_takes_back_what_a_session_still_counts_for(state, queued, added):
    root = v1.Session(state=f"AGENT_STATE_{state}", queued_turns=queued)
    assert tallies.added_by_release(root) == added
