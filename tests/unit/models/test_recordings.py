"""Streams recorded from the real providers, where a copy lies beside the repository."""

import json
from pathlib import Path

import pytest

from tests.support.scripted import Verbatim
from tests.unit.models.rig import calls_of
from turnkeep import v1

SHARED = Path(__file__).resolve().parents[4] / "shared"
if not (SHARED / "provider-streams").is_dir():
    pytest.skip("the recordings in ../shared/provider-streams are missing", allow_module_level=True)
EXPECTED = {
    f"{listing.parent.name}/{name}": expected
    for listing in sorted(SHARED.glob("*-streams/expected.json"))
    for name, expected in json.loads(listing.read_bytes()).items()
    if name.endswith(".jsonl")
}


def replayed(name):
    folder = name.split("/")[1]
    frames = []
    for line in filter(None, (SHARED / name).read_bytes().splitlines()):
        if folder in ("anthropic", "openai-responses"):
            frames.append(f"event: {json.loads(line)['type']}\n".encode())
        frames.append(b"data: " + line + b"\n\n")
    if folder == "openai-chat":
        frames.append(b"data: [DONE]\n\n")
    return folder.removesuffix("-chat") + ":m", Verbatim(*frames)


@pytest.mark.parametrize("name", EXPECTED)
async def test_a_recording_gives_its_text_and_calls(rig, scripted, name):
    model, response = replayed(name)
    expected = EXPECTED[name]
    scripted.respond = lambda received: response
    if "error" in expected or "or_retried" in expected:
        reason = "PROVIDER_MALFORMED_REPLY" if "or_retried" in expected else "PROVIDER_QUOTA"
        found = v1.ErrorReason.Name((await rig.failure(model)).reason)
        assert found == f"ERROR_REASON_{expected.get('reason', reason)}"
        return
    reply = await rig.ask(model)
    assert reply.text == expected["text"]
    assert reply.reasoning == expected.get("reasoning", reply.reasoning)
    assert calls_of(reply) == [(call["name"], call["arguments"]) for call in expected["tool_calls"]]
    assert (reply.stop_reason == v1.STOP_REASON_REFUSAL) == expected.get("refusal", False)
    assert bool(reply.stop_detail) == reply.refuses_input == expected.get("refusal", False)
    assert reply.usage.input_tokens > 0
    assert reply.usage.output_tokens > 0
    for field, count in expected.get("usage", {}).items():
        assert getattr(reply.usage, field) == count
