"""OpenAI's Chat Completions and its list of models, with its SDK for Python."""

import asyncio

import openai
import pytest

from tests.behaviour.web.openai_sdk.steps import (
    ADD,
    SHOP,
    approve,
    assistant,
    heard,
    session_of,
    sessions,
    user,
)
from tests.support import tenants
from tests.support.scripted import Drop, Fail, Gate, Say, Use
from turnkeep import v1
from turnkeep_server.api.http.openai import errors
from turnkeep_server.core.rules import consults


async def say(sdk, messages, model="default", **fields):
    """Streams a reply, and adds it to the messages as a front end would."""
    fields = {"user": "ana"} | fields
    async with sdk.chat.completions.stream(model=model, messages=messages, **fields) as stream:
        completion = await stream.get_final_completion()
    messages.append(completion.choices[0].message)
    return completion


async def test_a_conversation_is_stored_once_and_an_edit_forks_it(web, sdk, model):
    messages = [{"role": "system", "content": "Be brief."}]
    for text in ("one", "two", "three"):
        messages.append(user(text))
        last = await say(sdk, messages, stream_options={"include_usage": True})
    assert (last.choices[0].message.content, last.usage.total_tokens) == ("echo: three", 15)
    assert len(await sessions(web)) == 1
    assert (await sdk.responses.retrieve(last.id)).output_text == "echo: three"

    edited = [*messages[:3], user("deux")]
    forked = await say(sdk, edited)
    assert session_of(await say(sdk, [*edited, user("trois")])) == session_of(forked)
    *earlier, system, latest = heard(model)
    assert [*earlier, latest] == ["one", "echo: one", "deux", "echo: deux", "trois"]
    assert "Be brief." in system
    assert session_of(await say(sdk, [*messages, user("four")])) == session_of(last)
    assert len(await sessions(web)) == 2


@pytest.mark.parametrize("differs", ["user", "system"])
async def test_two_people_who_say_the_same_never_share_a_session(sdk, differs):
    def as_(name, *messages):
        if differs == "user":
            return say(sdk, list(messages), user=name)
        return say(sdk, [{"role": "system", "content": f"This is {name}."}, *messages])

    ana, _ = await as_("ana", user("hi")), await as_("bob", user("hi"))
    second = await as_("ana", user("hi"), assistant("echo: hi"), user("more"))
    assert session_of(second) == session_of(ana)


async def test_with_no_user_nobody_gets_or_answers_anothers_session(serve_http, connect, model):
    server = await serve_http(SHOP)
    sdk, nobody = connect(server), {"model": "shop", "user": openai.omit}
    model.script(Say(calls=[Use("refund", {"order": 7})]), Say("Done."))
    first = asyncio.create_task(say(sdk, same := [user("Refund me.")], **nobody))
    await model.received(1)
    await approve(server.api, (await sessions(server))[0].session_id)
    anas = await server.api.status(session_of(await first))

    await say(sdk, [*same, user("Which order was it?")], **nobody)
    assert heard(model) == ["Refund me.", "Done.", "Which order was it?"]
    await sdk.responses.create(model="shop", input=[same[0], assistant("Done."), user("And?")])
    assert heard(model) == ["Refund me.", "Done.", "And?"]
    assert await server.api.status(anas.session_id) == anas

    model.script(Say(calls=[Use("ask_user", {"question": "Which?"})]))
    asked = await say(sdk, same := [user("Again.")], **nobody)
    assert (await server.api.wait(session_of(asked))).state == v1.AGENT_STATE_INTERRUPTED
    assert session_of(await say(sdk, [*same, user("Eight.")], **nobody)) != session_of(asked)
    assert heard(model) == ["Again.", "Which?", "Eight."]

    model.script(Say(calls=[Use("ask_user", {"question": "Which?"})]))
    unstored = await say(sdk, [user("Again.")], "shop", store=False)
    assert session_of(unstored) not in [each.session_id for each in await sessions(server)]


def test_a_clis_refusal_of_a_history_says_how_to_avoid_it():
    refusal = consults.unsupported("cannot take over a conversation", "messages")
    assert "set `user`" in errors.of_refusal(refusal).message


async def test_a_rewritten_history_is_imported_and_deletes_nothing(web, sdk, model):
    kept, made = [], set()
    for number in range(4):
        made.add(session_of(await say(sdk, [*kept, user(f"Sources: none. Question {number}")])))
        kept += [user(f"Question {number}"), assistant(f"Answer {number}")]
    assert heard(model)[:2] == ["Question 0", "Answer 0"] and len(heard(model)) == 7
    assert {each.session_id for each in await sessions(web)} == made and len(made) == 4

    model.script(Say(calls=[Use("add")]))
    tools = [{"type": "function", "function": ADD}]
    await say(sdk, kept := [*kept, user("sum")], tools=tools, store=False)
    kept.append({"role": "tool", "tool_call_id": kept[-1].tool_calls[0].id, "content": "3"})
    await say(sdk, kept, tools=tools, store=False)
    assert {each.session_id for each in await sessions(web)} == made


async def test_tool_calls_go_on_in_their_turn_or_from_a_foreign_history(web, sdk, model):
    tools = [{"type": "function", "function": ADD}]
    model.script(Say("Sure.", calls=[Use("add", {"a": 1})]), Say("Three."))
    messages = [user("sum")]
    (choice,) = (await say(sdk, messages, tools=tools)).choices
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, call.function.arguments) == ("tool_calls", '{"a": 1}')
    messages.append({"role": "tool", "tool_call_id": call.id, "content": "3"})
    answer = await sdk.chat.completions.create(
        model="default", messages=messages, tools=tools, user="ana"
    )
    assert (answer.choices[0].message.content, answer.choices[0].finish_reason) == (
        "Three.",
        "stop",
    )
    await say(sdk, [*messages, assistant("Three."), user("more")])
    assert len(await sessions(web)) == 1

    call.id = messages[-1]["tool_call_id"] = "from_elsewhere"
    imported = await say(sdk, messages, tools=tools)
    assert heard(model) == ["sum", "Sure.", "3", "(Go on.)"]
    assert session_of(await say(sdk, [*messages, user("more")])) == session_of(imported)


async def test_an_approval_is_waited_for_and_a_question_is_a_reply(serve_http, connect, model):
    server = await serve_http(SHOP)
    sdk = connect(server)
    assert [each.id async for each in sdk.models.list()] == ["default", "shop"]
    assert (await sdk.models.retrieve("shop")).id == "shop"
    model.script(
        Say("Well.", calls=[Use("ask_user", {"question": "Which?"})]),
        Say(calls=[Use("refund", {"order": 7})]),
        Say("Done."),
    )
    asked = await say(sdk, messages := [user("Refund me.")], "shop")
    assert messages[-1].content == "Well.\n\nWhich?"
    answering = asyncio.create_task(say(sdk, [*messages, user("Seven.")], "shop"))
    await model.received(2)
    await approve(server.api, session_of(asked))
    assert (await answering).choices[0].message.content == "Done."


async def test_a_reply_that_is_begun_again_is_never_joined_to_its_draft(sdk, model):
    model.script(Say("lost", gate := Gate(), Drop()), Say("whole"))
    stream = await sdk.chat.completions.create(model="default", messages=[user("x")], stream=True)
    text = ""
    with pytest.raises(openai.APIError, match="begun again"):
        async for chunk in stream:
            if text := text + chunk.choices[0].delta.content:
                gate.open()
    assert text == "lost"


async def test_a_retry_before_any_text_goes_unnoticed_and_a_failure_does_not(sdk, model):
    model.script(Fail(500), Say("whole"), Fail(400))
    assert (await say(sdk, [user("x")])).choices[0].message.content == "whole"
    with pytest.raises(openai.APIError) as failed:
        await say(sdk, [user("x")])
    assert failed.value.code == "provider_rejected"
    with pytest.raises(openai.BadRequestError, match="n: this server cannot"):
        await say(sdk, [user("x")], n=2)


async def test_closing_the_stream_stops_the_turn(web, sdk, model):
    model.script(Say("So far", Gate()))
    stream = await sdk.chat.completions.create(
        model="default", messages=[user("x")], stream=True, user="ana"
    )
    chunk, _ = await anext(stream), await anext(stream)
    await stream.close()
    assert (await web.api.wait(session_of(chunk))).state == v1.AGENT_STATE_INTERRUPTED
    going_on = await say(sdk, [user("x"), assistant("So f"), user("y")])
    assert session_of(going_on) == session_of(chunk)


async def test_a_request_that_was_let_in_is_not_refused_for_its_rate(serve_http, connect):
    toml = f"[limits]\nuser_requests_per_second = 4\n{tenants.TOML}"
    server = await serve_http(toml, environ=tenants.ENVIRON)
    minted = await tenants.tenant(server, "acme").CreateUserToken(user_id="ana")
    sdk = connect(server, minted.token)
    first = await say(sdk, messages := [user("one")])
    assert session_of(await say(sdk, [*messages, user("two")])) == session_of(first)
