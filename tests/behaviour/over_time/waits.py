from datetime import UTC, datetime, timedelta

from tests.support.calls import read_until


def after(seconds):
    return datetime.now(UTC) + timedelta(seconds=seconds)


async def next_result(api, session_id, sequence):
    """Of the first turn to end after that sequence."""
    stream = api.Watch(session_id=session_id, after_sequence=sequence, follow=True)
    events = await read_until(stream, "turn_finished")
    stream.cancel()
    return events[-1].turn_finished.result


def texts(model):
    return [message.text for message in model.requests[-1].messages]
