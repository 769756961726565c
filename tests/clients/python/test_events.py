import tracemalloc

from hypothesis import given, settings
from hypothesis import strategies as st

from turnkeep import v1
from turnkeep.client._events import Position


def delta(text, offset, message_id="m"):
    return v1.Event(
        delta=v1.Delta(
            message_id=message_id, channel=v1.DELTA_CHANNEL_TEXT, offset=offset, text=text
        )
    )


def message(text, sequence, message_id="m"):
    reply = v1.AssistantMessage(message_id=message_id, text=text)
    return v1.Event(sequence=sequence, assistant_message=reply)


@settings(derandomize=True, deadline=None, database=None)
@given(st.text("aé語😀", max_size=12), st.lists(st.lists(st.integers(1, 5)), max_size=4))
def test_deltas_add_up_to_the_text_however_the_connections_cut_it(text, connections):
    position = Position(v1.RunStreamRequest())
    events = []
    for sizes in connections:
        sent = ""
        for size in sizes:
            piece = text[len(sent) :][:size]
            events += position.advance(delta(piece, len(sent.encode())))
            sent += piece
    *deltas, last = events + position.advance(message(text, 3))

    joined = ""
    for event in deltas:
        assert event.delta.offset == len(joined.encode())
        joined += event.delta.text
    assert joined == last.assistant_message.text == text


def test_a_kind_from_a_newer_server_only_moves_the_cursor():
    position = Position(v1.RunStreamRequest())
    unknown_kind = b"\xa2\x06\x00"  # Field 100, an empty message.
    event = v1.Event.FromString(v1.Event(sequence=2**53 + 1).SerializeToString() + unknown_kind)
    assert position.advance(event) == []
    assert position.request.after_sequence == 2**53 + 1


def test_nothing_is_kept_of_a_finished_message():
    position = Position(v1.WatchRequest())
    tracemalloc.start()
    try:
        for number in range(1, 5000):
            position.advance(delta("a", 0, str(number)))
            position.advance(message("ab", number, str(number)))
        assert tracemalloc.get_traced_memory()[0] < 50_000
    finally:
        tracemalloc.stop()
