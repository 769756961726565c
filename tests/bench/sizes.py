"""How much load each scenario brings."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Size:
    samples: int  # Of a latency, one at a time.
    callers: int
    seconds: float  # Of a burst, or of watching an idle server.
    paced_streams: int
    live_streams: int
    live_script: str  # At full size, replies last long enough for all to be live at once.
    history_marks: tuple[int, ...]
    stored_sessions: int
    in_flight: int
    watchers: int
    soak_minutes: float
    idle_workers: int
    window_turns: int
    consults: int  # Pairs of them.
    cli_events: int
    cli_bytes: int
    queued_turns: int
    owner_slots: int
    image_side: int  # In pixels.
    imported_messages: int  # Of 2 KB each.
    fan_outs: tuple[int, int]  # Of a narrow and a wide tree of subagents.


SIZES = {
    "full": Size(
        samples=30,
        callers=16,
        seconds=3,
        paced_streams=100,
        live_streams=1000,
        live_script="paced large",
        history_marks=(10, 100, 1000),
        stored_sessions=100_000,
        in_flight=100,
        watchers=1000,
        soak_minutes=0.5,
        idle_workers=1000,
        window_turns=1000,
        consults=7,
        cli_events=100_000,
        cli_bytes=200_000_000,
        queued_turns=10_000,
        owner_slots=256,  # The default.
        image_side=8900,
        imported_messages=10_000,
        fan_outs=(4, 9),
    ),
    # Only to see that a scenario works.
    "tiny": Size(
        samples=3,
        callers=2,
        seconds=0.2,
        paced_streams=2,
        live_streams=4,
        live_script="paced",
        history_marks=(2, 4),
        stored_sessions=50,
        in_flight=3,
        watchers=4,
        soak_minutes=0.05,
        idle_workers=4,
        window_turns=120,
        consults=1,
        cli_events=200,
        cli_bytes=1_000_000,
        queued_turns=100,
        owner_slots=2,
        image_side=100,
        imported_messages=10,
        fan_outs=(1, 2),
    ),
}
