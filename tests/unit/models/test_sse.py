import random

from turnkeep_server.models.wire import sse

LINES = [b"data: a", b"data:b", b"data:", b"event: e", b"event:", b": note", b"id: 1", b"dat", b"z"]


def read(chunks):
    stream = sse.EventStream()
    return [data for chunk in chunks for data in stream.feed(chunk)] + stream.close(), stream.stray


def test_the_quick_way_reads_what_the_plain_one_does(monkeypatch):
    dice, streams = random.Random(1), []
    for _ in range(3000):
        lines = dice.choice([[b"data: 1", b""], [b"event: e", b"data: 2", b""]]) * 4
        for _ in range(dice.randrange(3)):
            at = dice.randrange(len(lines))
            lines[at : at + dice.randrange(2)] = dice.sample([*LINES, b""], dice.randrange(2))
        text = b"\n".join(lines) + b"\n"
        cut = dice.randrange(len(text))
        streams.append([text[:cut], text[cut:]])
    quickly = list(map(read, streams))
    monkeypatch.setattr(sse, "_data_if_regular", lambda _: [])
    assert quickly == list(map(read, streams))
    assert read([b"event: e\ndata: 1\ndata:2\n\n\n: note\n\ndata: 3\n\n"])[0] == [b" 1\n2", b" 3"]
