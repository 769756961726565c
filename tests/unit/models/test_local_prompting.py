import json

import pytest

from tests.unit.models.rig import Draft
from turnkeep import v1
from turnkeep_server.core.log.conversation.messages import Call, Media, Message
from turnkeep_server.core.log.conversation.replies import Reply
from turnkeep_server.models.local.embedded import EmbeddedModel
from turnkeep_server.models.local.prompting import CallSplitter, request_for
from turnkeep_server.models.model import ModelError, Prompt, ToolDefinition

LOOKUP = ToolDefinition("lookup", "Finds a record.", '{"type": "object"}')
CALL = '<tool_call>\n{"name": "lookup", "arguments": {"id": 9007199254740993}}\n</tool_call>'


def split(answer, size):
    splitter = CallSplitter(enabled=True)
    text = "".join(splitter.feed(answer[at : at + size]) for at in range(0, len(answer), size))
    return text + splitter.finish(), [(call.name, call.arguments) for call in splitter.calls]


@pytest.mark.parametrize("size", [1, 2, 5, 1000])
def test_calls_are_kept_out_of_the_text_however_it_is_cut(size):
    text, calls = split(f"Is 1 < 2? <tool> it.\n{CALL}\n{CALL}\n", size)
    assert text == "Is 1 < 2? <tool> it."
    assert calls == [("lookup", '{"id": 9007199254740993}')] * 2


def test_text_that_only_starts_like_a_call_is_not_lost():
    assert split("See <tool_", 1) == ("See <tool_", [])


def test_a_cut_call_is_not_repaired():
    text, [(name, arguments)] = split(CALL[:50], 1)
    assert (text, name) == ("", "lookup")
    with pytest.raises(json.JSONDecodeError):
        json.loads(arguments)


def test_history_becomes_alternating_messages_with_files_inlined():
    call = Call("call_1", "lookup", '{"id": 9007199254740993}')
    notes = Media("text/plain", "notes.txt", data="\ufeffBlåbær".encode())
    history = [
        Message("user", "Read this.", attachments=(notes,)),
        Message("assistant", calls=(call,)),
        Message("tool", "gone", answers=call, is_error=True),
        Message("user", "And now?"),
    ]
    request = request_for(Prompt(history, "Be brief.", [LOOKUP]), knows_tools=True)
    system, *rest = request.messages
    assert system["content"].startswith("Be brief.")
    assert "Finds a record." in system["content"]
    assert [(message["role"], message["content"]) for message in rest] == [
        ("user", '<file name="notes.txt">\nBlåbær\n</file>\nRead this.'),
        ("assistant", CALL),
        ("user", "<tool_response>\nError: gone\n</tool_response>\n\nAnd now?"),
    ]


def test_tool_choice_none_hides_the_tools():
    prompt = Prompt([Message("user", "Hi")], tools=[LOOKUP], tool_choice="none")
    request = request_for(prompt, knows_tools=False)
    assert (request.messages, request.grammar) == ([{"role": "user", "content": "Hi"}], None)


@pytest.mark.parametrize("media_type", ["image/png", "application/pdf"])
def test_images_and_pdfs_are_rejected(media_type):
    message = Message("user", attachments=(Media(media_type, "", data=b"\x89"),))
    with pytest.raises(ModelError, match=media_type) as caught:
        request_for(Prompt([message]), knows_tools=False)
    assert caught.value.reason == v1.ERROR_REASON_ATTACHMENT_REJECTED


@pytest.mark.parametrize("slip", ["", "<think>Hm.</think>", '<function=lookup>{"id":1}</function>'])
async def test_a_reply_that_is_no_answer_is_asked_for_again(monkeypatch, slip):
    texts = iter([slip, "better", slip, slip, slip, ""])

    async def attempt(self, prompt, draft):
        return Reply("local:m", next(texts))

    monkeypatch.setattr(EmbeddedModel, "_attempt", attempt)
    model, prompt = EmbeddedModel("m", ""), Prompt([Message("user", "hi")], tools=[LOOKUP])
    assert (await model.reply(prompt, draft := Draft())).text == "better"
    assert len(draft.reasons) == 1
    with pytest.raises(ModelError, match="attempt 3 of 3") as caught:
        await model.reply(prompt, Draft())
    assert caught.value.reason == v1.ERROR_REASON_PROVIDER_MALFORMED_REPLY
    assert (await model.reply(Prompt([Message("tool", "done")]), Draft())).text == ""
