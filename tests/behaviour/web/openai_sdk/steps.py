"""What the tests of both APIs share."""

from turnkeep import v1

ADD = {"name": "add", "parameters": {"type": "object", "properties": {"a": {"type": "integer"}}}}
TOOLS = [{"type": "function", **ADD}]
SHOP = f"""
[tools.refund]
python = "{__name__}:refund"
require_approval = true
[agents.shop]
tools = ["refund", "ask_user"]
"""


def refund(order: int) -> str:
    return f"Refunded {order}."


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def session_of(response):
    return response.id.removeprefix("resp_").split(".")[0]


def heard(model):
    return [message.text for message in model.requests[-1].messages]


async def sessions(server):
    return (await server.api.ListSessions()).sessions


async def until(stream, kind):
    events = []
    while not events or events[-1].type != kind:
        events.append(await anext(stream))
    return events


def text_in(events):
    return "".join(each.delta for each in events if each.type == "response.output_text.delta")


async def approve(api, session_id):
    waiting = await api.wait(session_id)
    assert waiting.state == v1.AGENT_STATE_WAITING_APPROVAL
    call_id = waiting.pending_approvals[0].id
    await api.ConfirmToolCall(session_id=session_id, tool_call_id=call_id, allow=True)


def output(call, text="3"):
    return {"type": "function_call_output", "call_id": call.call_id, "output": text}
