"""What a config does to a turn, and what the turn reports."""

import pytest

from tests.support.calls import kinds, of_kind, read_all, tool
from tests.support.scripted import FORMATS, Say, Use
from turnkeep import v1


async def test_unset_fields_are_left_to_the_provider_and_defaults_are_shown(api, model):
    result = await api.run()
    assert not {"temperature", "reasoning_effort", "tools"} & model.requests[0].json.keys()
    config = (await api.status(result.session_id)).config
    assert config == v1.AgentConfig(model="openai:scripted", max_iterations=100)


async def test_the_system_prompt_and_sampling_fields_reach_the_provider(api, model):
    fields = {"temperature": 0, "max_output_tokens": 77, "reasoning_effort": "low"}
    await api.run(config={"model": "openai:tuned:v2", "system_prompt": "Be brief.", **fields})
    (sent,) = model.requests
    assert (sent.model, sent.system) == ("tuned:v2", "Be brief.")
    assert (sent.json["temperature"], sent.json["reasoning_effort"]) == (0, "low")
    assert sent.json.get("max_completion_tokens", sent.json.get("max_tokens")) == 77


async def test_an_unset_config_keeps_the_last_and_a_set_one_replaces_it_whole(api, model):
    first = v1.AgentConfig(system_prompt="one", client_tools=[tool()])
    for config in (first, None, first, v1.AgentConfig(temperature=1), None, v1.AgentConfig()):
        result = await api.run(session_key="k", config=config)
    seen = [(sent.system, sent.tools, sent.json.get("temperature")) for sent in model.requests]
    assert seen == [("one", ["add"], None)] * 3 + [("", [], 1)] * 2 + [("", [], None)]
    assert kinds(await api.log(result.session_id)).count("config_changed") == 2


async def test_a_queued_turns_config_applies_only_once_it_starts(api, model):
    model.script(Say(calls=[Use("add")]))
    first = v1.AgentConfig(system_prompt="one", client_tools=[tool()])
    waiting = await api.run(config=first)
    for config in ({"system_prompt": "two"}, None, first):
        await api.Start(task="next", session_id=waiting.session_id, config=config)
    await api.answer(waiting.session_id, waiting.pending_tool_calls[0])
    await api.wait(waiting.session_id)
    assert [sent.system for sent in model.requests] == ["one", "one", "two", "two", "one"]


@pytest.mark.parametrize(
    ("choice", "sent"),
    [
        ("required", "required"),
        ("none", "none"),
        ("add", {"type": "function", "function": {"name": "add"}}),
    ],
)
async def test_tool_choice_binds_the_first_call_of_each_turn(api, model, choice, sent):
    model.script(Say(calls=[Use("unknown")]))
    await api.run(session_key="k", config={"client_tools": [tool()], "tool_choice": choice})
    await api.run(session_key="k")
    assert [each.json.get("tool_choice", "auto") for each in model.requests] == [sent, "auto", sent]


async def test_running_out_of_iterations_fails_the_turn_and_not_the_session(api, model):
    model.script(*[Say(calls=[Use("unknown")])] * 3)
    result = await api.run(config={"max_iterations": 3})
    assert (result.state, result.iterations) == (v1.AGENT_STATE_FAILED, 3)
    assert (result.error.reason, result.error.retryable) == (v1.ERROR_REASON_MAX_ITERATIONS, False)
    finished = of_kind(await api.log(result.session_id), "iteration_finished")
    assert [each.will_continue for each in finished] == [True, True, False]
    assert (await api.run("more", session_id=result.session_id)).output == "echo: more"


@pytest.mark.parametrize(
    ("finish", "reason"),
    [
        ("stop", v1.STOP_REASON_END_TURN),
        ("length", v1.STOP_REASON_MAX_TOKENS),
        ("refusal", v1.STOP_REASON_REFUSAL),
    ],
)
async def test_a_cut_or_refused_answer_is_completed_and_says_so(api, model, finish, reason):
    model.script(Say("some", finish=finish))
    result = await api.run()
    assert (result.state, result.stop_reason) == (v1.AGENT_STATE_COMPLETED, reason)
    assert result.output == "some"


async def test_an_answer_with_no_text_leaves_no_empty_message_in_the_history(api, model):
    model.script(Say(reasoning="thought too long", finish="length"))
    assert (await api.run(session_key="k")).stop_reason == v1.STOP_REASON_MAX_TOKENS
    assert (await api.run("again", session_key="k")).state == v1.AGENT_STATE_COMPLETED


async def test_usage_adds_up_over_a_turn_and_over_a_session(api, model):
    model.script(Say(calls=[Use("unknown")], usage=(10, 5, 2, 1)), Say("a", usage=(20, 7, 8, 3)))
    result = await api.run(session_key="k")
    assert result.usage == v1.Usage(
        input_tokens=30, output_tokens=12, cached_input_tokens=10, reasoning_tokens=4
    )
    assert (await api.run(session_key="k")).usage.input_tokens == 10
    assert (await api.status(result.session_id)).usage.input_tokens == 40


@pytest.mark.parametrize("provider", FORMATS)
async def test_text_and_reasoning_stream_on_their_own_channels(api, model, provider):
    model.script(Say("Par", "ís", reasoning="France…"))
    events = await read_all(api.RunStream(task="hi", config={"model": f"{provider}:m"}))
    (reply,) = of_kind(events, "assistant_message")
    streamed = {v1.DELTA_CHANNEL_TEXT: "", v1.DELTA_CHANNEL_REASONING: ""}
    for delta in of_kind(events, "delta"):
        assert delta.message_id == reply.message_id
        assert delta.offset == len(streamed[delta.channel].encode())
        streamed[delta.channel] += delta.text
    assert list(streamed.values()) == [reply.text, reply.reasoning] == ["París", "France…"]
    assert reply.model == f"{provider}:m"


async def test_the_context_is_never_shown_to_the_model(api, model):
    await api.run(context_json='{"customer":"c-4711"}')
    assert b"c-4711" not in model.requests[0].body
