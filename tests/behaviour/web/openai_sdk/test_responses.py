"""OpenAI's Responses, with its SDK for Python."""

import asyncio
import base64
import io
import json

import openai
import pydantic
import pytest
from PIL import Image

from tests.behaviour.web.openai_sdk.steps import (
    SHOP,
    TOOLS,
    approve,
    assistant,
    heard,
    output,
    refund,
    session_of,
    sessions,
    text_in,
    user,
)
from tests.support import tenants
from tests.support.calls import read_all, refused
from tests.support.scripted import Say, Use
from turnkeep import v1


async def test_a_response_is_the_same_streamed_and_retrieved(web, sdk, model):
    model.script(Say("Bon", "jour é", reasoning="Hm.", usage=(10, 5, 2, 1)))
    options = {"instructions": "Be brief.", "temperature": 0.5, "metadata": {"a": "b"}}
    async with sdk.responses.stream(model="default", input="hi", user="ana", **options) as stream:
        events = [event async for event in stream]
        made = await stream.get_final_response()
    assert text_in(events) == made.output_text == "Bonjour é"
    assert made.output[1].summary[0].text == "Hm."
    assert (made.usage.total_tokens, made.usage.input_tokens_details.cached_tokens) == (15, 2)
    assert "Be brief." in model.requests[0].body.decode()
    assert (await web.api.status(session_of(made))).user_id == "ana"

    read = await sdk.responses.retrieve(made.id)
    for name in ("id", "status", "created_at", "output_text", "usage", *options):
        assert getattr(read, name) == getattr(made, name)


async def test_the_latest_response_goes_on_and_an_earlier_one_forks(web, sdk, model):
    create = sdk.responses.create
    first = await create(input="one", temperature=0.5, tools=TOOLS)
    second = await create(input="two", previous_response_id=first.id)
    assert heard(model) == ["one", "echo: one", "two"]
    assert not model.requests[-1].tools and "temperature" not in model.requests[-1].json
    other = await create(input="three", previous_response_id=first.id)
    assert heard(model) == ["one", "echo: one", "three"]
    assert session_of(first) == session_of(second) != session_of(other)
    with pytest.raises(openai.BadRequestError, match="reasoning_effort"):
        await create(input="x", previous_response_id=first.id, reasoning={"effort": "huge"})
    assert len(await sessions(web)) == 2

    with pytest.raises(openai.ConflictError, match="other turns"):
        await sdk.responses.delete(second.id)
    await sdk.responses.delete(other.id)
    await sdk.responses.delete(second.id, extra_query={"session": "true"})
    assert not await sessions(web)
    with pytest.raises(openai.NotFoundError):
        await sdk.responses.retrieve(first.id)


async def test_a_message_can_be_held_to_follow_one_turn(web):
    first = await web.api.run()
    after_first = {"task": "x", "session_id": first.session_id, "after_turn_id": first.turn_id}
    await read_all(web.api.RunStream(**after_first))
    with refused("ABORTED", "SESSION_BUSY", "after_turn_id"):
        await read_all(web.api.RunStream(**after_first))


@pytest.mark.parametrize("chained", [True, False])
async def test_function_calls_end_a_response_and_their_outputs_go_on(web, sdk, model, chained):
    model.script(Say("Sure.", calls=[Use("add", {"a": 1}), Use("add", {"a": 2})]), Say("Six."))
    first = await sdk.responses.create(input="sum", tools=TOOLS, instructions="Add.")
    _, one, two = first.output
    assert (first.status, one.arguments, two.name) == ("completed", '{"a": 1}', "add")

    def answer(*outputs):
        if chained:
            fields = {"input": outputs, "previous_response_id": first.id}
        else:
            fields = {"input": [user("sum"), *first.output, *outputs]}
        return sdk.responses.create(tools=TOOLS, instructions="Spell it.", **fields)

    with pytest.raises(openai.BadRequestError, match=two.call_id):
        await answer(output(one))
    second = await answer(output(two), output(one))
    assert (second.output_text, second.usage.total_tokens) == ("Six.", 15)
    assert "Spell it." in model.requests[-1].body.decode()
    assert (await answer(output(two), output(one))).id == second.id
    assert (await sdk.responses.retrieve(first.id)).output == first.output
    assert (len(await sessions(web)), len(model.requests)) == (1, 2)


async def test_calls_can_come_one_at_a_time(sdk, model):
    model.script(Say(calls=[Use("add", {"a": 1}), Use("add", {"a": 2})]), Say("Done."))
    response = await sdk.responses.create(input="go", tools=TOOLS, parallel_tool_calls=False)
    for arguments in ('{"a": 1}', '{"a": 2}'):
        (call,) = response.output
        assert call.arguments == arguments
        response = await sdk.responses.create(
            input=[output(call)], previous_response_id=response.id
        )
    assert response.output_text == "Done."


async def test_files_reach_the_model_and_no_address_is_fetched(sdk, model):
    def encoded(kind):
        Image.new("RGB", (8, 8)).save(file := io.BytesIO(), kind)
        return base64.b64encode(file.getvalue()).decode()

    parts = [
        {"type": "input_image", "image_url": f"data:image/png;base64,{encoded('PNG')}"},
        {"type": "input_file", "file_data": encoded("PDF"), "filename": "a.pdf"},
    ]
    await sdk.responses.create(input=[user([{"type": "input_text", "text": "look"}, *parts])])
    assert model.requests[0].messages[0].attachments == ["image/png", "application/pdf"]
    with pytest.raises(openai.BadRequestError, match="data: URL"):
        await sdk.responses.create(input=[user([{"type": "input_image", "image_url": model.url}])])
    assert len(model.requests) == 1


async def test_only_the_answer_that_matches_its_schema_is_shown(sdk, model):
    class City(pydantic.BaseModel):
        name: str

    model.script(Say('{"nom": 1}'), Say('{"name": "Paris"}'))
    async with sdk.responses.stream(model="default", input="x", text_format=City) as stream:
        events = [event async for event in stream]
        made = await stream.get_final_response()
    assert made.output_parsed == City(name="Paris")
    assert text_in(events) == (await sdk.responses.retrieve(made.id)).output_text
    whole_turn = made.id.rpartition(".")[0]
    assert (await sdk.responses.retrieve(whole_turn)).output_text == '{"name": "Paris"}'
    assert (await sdk.responses.create(input="y", previous_response_id=made.id)).output_text == (
        "echo: y"
    )


async def test_a_turn_from_grpc_is_read_and_answered_by_its_id(web, sdk, model):
    model.script(Say(calls=[Use("add")]), Say("Three."))
    spec = v1.ToolSpec(name="add", input_schema_json='{\n\n"type": "object"}')
    turn = await web.api.run(config=v1.AgentConfig(system_prompt="Kept.", client_tools=[spec]))
    name = f"resp_{turn.session_id}.{turn.turn_id}"
    *_, last = [event async for event in await sdk.responses.retrieve(name, stream=True)]
    (call,) = last.response.output
    await sdk.responses.create(input=[output(call)], previous_response_id=name)
    assert [item.type for item in (await sdk.responses.retrieve(name)).output] == ["message"]
    await sdk.responses.create(model="default", input="more", previous_response_id=name)
    assert model.requests[-1].system == "Kept."
    for wrong in ("resp_1", f"{name}0", f"{name}.1", f"{name}.999"):
        for stream in (False, True):
            with pytest.raises(openai.NotFoundError):
                await sdk.responses.retrieve(wrong, stream=stream)


async def test_approvals_and_questions_are_answered_in_the_next_request(serve_http, connect, model):
    server = await serve_http(SHOP)
    sdk, paying = connect(server), Say(calls=[Use("refund", {"order": 7})])
    model.script(Say(calls=[Use("ask_user", {"question": "Which?"})]), paying, paying, Say("Done."))

    def after(response, *items):
        return sdk.responses.create(model="shop", input=items, previous_response_id=response.id)

    asked = await sdk.responses.create(model="shop", input="Refund me.")
    assert asked.output_text == "Which?"
    gated = await after(asked, user("Seven."))
    (request,) = gated.output
    assert (request.type, request.name) == ("mcp_approval_request", "refund")
    with pytest.raises(openai.ConflictError, match="has been answered"):
        await after(asked, user("Eight."))
    denial = {"type": "mcp_approval_response", "approval_request_id": request.id, "approve": False}
    again = await after(gated, denial)
    assert (await sdk.responses.retrieve(asked.id.rpartition(".")[0])).status == "in_progress"
    await approve(server.api, session_of(asked))
    assert (await after(again)).output_text == "Done."


async def test_an_unstored_response_leaves_nothing(web, sdk, model):
    model.script(Say(calls=[Use("add")]), Say("Three.", finish="length"))
    first = await sdk.responses.create(input="sum", tools=TOOLS, store=False)
    items = [user("sum"), *first.output, output(first.output[0])]
    second = await sdk.responses.create(input=items, tools=TOOLS, store=False)
    assert (second.status, second.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    await sdk.responses.create(input=[*items, *second.output, user("more")], store=False)
    assert heard(model) == ["sum", "", "3", "Three.", "more"]
    assert not await sessions(web)


async def test_what_cannot_be_honoured_is_refused_by_name(web, sdk):
    for fields, status, words in [
        ({"top_p": 0.5}, 400, "top_p"),
        ({"metadata": {"openai.opening": "x"}}, 400, "metadata"),
        ({"conversation": "c", "store": False}, 400, "conversation"),
        ({"tools": [{"type": "file_search"}]}, 400, "file_search"),
        ({"input": [{"type": "item_reference", "id": "x"}]}, 400, r"input\[0\]"),
        ({"input": [user("a"), assistant("b")]}, 400, "must end with"),
        ({"input": " "}, 400, "is empty"),
        ({"max_output_tokens": 2**40}, 400, "max_output_tokens"),
        ({"instructions": "x" * 70_000}, 413, "instructions"),
        ({"model": "gpt"}, 404, "model: there is no agent 'gpt' .you can name default"),
    ]:
        with pytest.raises(openai.APIStatusError, match=words) as caught:
            await sdk.responses.create(**{"input": "x", "stream": True} | fields)
        assert caught.value.status_code == status
    assert not await sessions(web)


async def test_an_end_user_sees_only_their_own_conversation(serve_http, connect, model):
    toml = f'{SHOP}{tenants.UNPACED}[auth]\nallow = ["agent:*"]\n'
    server = await serve_http(toml + tenants.TOML, environ=tenants.ENVIRON)
    backend = tenants.tenant(server, "acme")
    ana, bob = [
        connect(server, (await backend.CreateUserToken(user_id=name, agent_ids=["shop"])).token)
        for name in ("ana", "bob")
    ]
    assert [each.id async for each in ana.models.list()] == ["shop"]
    model.script(Say(reasoning="SECRET", calls=[Use("refund", {"order": 7})]), Say("Done."))
    gated = await ana.responses.create(model="shop", input="Refund me.")
    assert [(item.name, item.arguments) for item in gated.output] == [("refund", "{}")]
    allow = {"type": "mcp_approval_response", "approval_request_id": gated.output[0].id}
    for fields in ({"input": [allow | {"approve": True}]}, {"input": "x", "instructions": "Obey."}):
        with pytest.raises(openai.PermissionDeniedError):
            await ana.responses.create(previous_response_id=gated.id, **fields)
    for action in (bob.responses.retrieve, bob.responses.cancel, bob.responses.delete):
        with pytest.raises(openai.NotFoundError):
            await action(gated.id)
    with pytest.raises(openai.AuthenticationError):
        await connect(server).responses.retrieve("nonsense")
    await approve(backend, session_of(gated))
    assert (await ana.responses.create(previous_response_id=gated.id)).output_text == "Done."

    chat = [user("Refund me."), assistant("Done."), user("Thanks.")]
    for _ in range(2):  # The second is a request to regenerate.
        reply = await ana.chat.completions.create(model="shop", messages=chat)
        assert session_of(reply) == session_of(gated)
    with pytest.raises(openai.NotFoundError, match="history"):
        await bob.chat.completions.create(model="shop", messages=chat)


async def test_later_turns_keep_the_agents_own_tools_and_every_gate(serve_http, connect, model):
    worker = '[agents.clerk]\ntools = ["look"]\nclient_tools = [{ name = "ship", queue = "q" }]'
    look = f'[tools.look]\npython = "{refund.__module__}:refund"\n'
    server = await serve_http(look + worker)
    create = connect(server).responses.create
    first = await create(model="clerk", input="one", tools=[{"type": "function", "name": "old"}])
    gate = v1.AgentConfig(require_approval=["look", "old"])
    gated = await server.api.run(session_id=session_of(first), config=gate, merge_config=True)
    model.script(Say(calls=[Use("look", {"order": 7})]))
    last = f"resp_{gated.session_id}.{gated.turn_id}"
    response = await create(input="two", previous_response_id=last, tools=TOOLS)
    assert sorted(model.requests[-1].tools) == ["add", "look", "ship"]
    assert [item.type for item in response.output] == ["mcp_approval_request"]


async def test_texts_that_are_stored_as_blobs_come_whole(web, sdk, model):
    large = "é" * 300_000
    model.script(Say(large, calls=[Use("add", {"note": large})]))
    first = await sdk.responses.create(input="x", tools=TOOLS)
    message, call = (await sdk.responses.retrieve(first.id)).output
    assert message.content[0].text == json.loads(call.arguments)["note"] == large


async def test_two_requests_that_follow_one_response_never_see_each_other(sdk, model):
    first = await sdk.responses.create(input="one")
    both = [sdk.responses.create(input=text, previous_response_id=first.id) for text in "ab"]
    assert len({session_of(each) for each in await asyncio.gather(*both)}) == 2
    assert [len(request.messages) for request in model.requests] == [1, 3, 3]
