"""Answers `/ag-ui/AGENT`, where a thread is the session with that key."""

from turnkeep_server.api.http import failures
from turnkeep_server.api.http.ag_ui.events import Run, run_error
from turnkeep_server.api.http.ag_ui.inputs import read_input
from turnkeep_server.api.http.chats.chat import Chat, route
from turnkeep_server.api.http.decoding import decoded
from turnkeep_server.api.http.exchange import Exchange
from turnkeep_server.api.http.gateway import Gateway
from turnkeep_server.api.http.sse import EventStream
from turnkeep_server.base.errors import Refusal, forget_frames


async def serve(exchange: Exchange, gateway: Gateway) -> None:
    stream = EventStream(exchange)
    try:
        agent_id, thread_id, action = route(exchange.path)
        match exchange.method, action:
            case "POST", "":
                await _run(gateway, agent_id, stream)
            case "POST", "stop":
                chat = await Chat(gateway, agent_id, thread_id).look()
                await exchange.respond_json(200, {"stopped": await chat.stop()})
            case _:
                await exchange.respond_text(404, "Post to /ag-ui/AGENT, or to its /THREAD/stop.")
    except Refusal as refusal:
        forget_frames(refusal)
        error = run_error(refusal.reason, str(refusal))
        if exchange.has_started:
            await stream.send(error)
            await stream.end()
        else:
            status, headers = failures.status_of(refusal), failures.headers_of(refusal)
            await exchange.respond_json(status, error, headers)


async def _run(gateway: Gateway, agent_id: str, stream: EventStream) -> None:
    ids, post, held = await decoded(await gateway.body(), read_input)
    chat = await Chat(gateway, agent_id, ids["threadId"]).look()
    has_answered = await chat.take(post)
    del post
    run = Run(stream, chat, ids, held)
    ending = await chat.send(run.show) if chat.has_message else None
    if ending is None and chat.session.session_id:
        history = await chat.history()
        await run.start()
        if not has_answered:  # The page may have been reloaded, or hold part of a draft.
            await run.replace_messages(history)
        opened = history.current
        del history
        ending = await chat.rejoin(run.show, opened) if opened else None
    await run.finish(ending)
    await stream.end()
