"""Streams recorded from the real providers, where a copy lies beside the repository."""

import json
from pathlib import Path

import pytest

from tests.support.scripted import Verbatim
from tests.unit.models.rig import calls_of
from turnkeep import v1

RECORDINGS = Path(__file__).resolve().parents[4] / "shared" / "provider-streams"
if not RECORDINGS.is_dir():
    pytest.skip("the recordings in ../shared/provider-streams are missing", allow_module_level=True)
EXPECTED = json.loads((RECORDINGS / "expected.json").read_bytes())


def replayed(name):
    folder = name.partition("/")[0]
    frames = []
    for line in filter(None, (RECORDINGS / name).read_bytes().splitlines()):
        if folder in ("anthropic", "openai-responses"):
            frames.append(f"event: {json.loads(line)['type']}\n".encode())
        frames.append(b"data: " + line + b"\n\n")
    if folder == "openai-chat":
        frames.append(b"data: [DONE]\n\n")
    return folder.removesuffix("-chat") + ":m", Verbatim(*frames)


@pytest.mark.parametrize(
    "name", sorted(path.relative_to(RECORDINGS).as_posix() for path in RECORDINGS.glob("*/*.jsonl"))
)
async def test_a_recording_gives_its_text_and_calls(rig, scripted, name):
    model, response = replayed(name)
    expected = EXPECTED[name]
    scripted.script(response)
    if "error" in expected:
        assert (await rig.failure(model)).reason == v1.ERROR_REASON_PROVIDER_QUOTA
        return
    reply = await rig.ask(model)
    assert reply.text == expected["text"]
    assert calls_of(reply) == [(call["name"], call["arguments"]) for call in expected["tool_calls"]]
    assert (reply.stop_reason == v1.STOP_REASON_REFUSAL) == expected.get("refusal", False)
    assert reply.usage.input_tokens > 0
    assert reply.usage.output_tokens > 0
