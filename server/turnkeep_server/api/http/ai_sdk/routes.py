"""Answers `/ai-sdk/AGENT`, where a chat is the session with that key."""

from turnkeep import v1
from turnkeep_server.api.http import failures
from turnkeep_server.api.http.ai_sdk.chunks import Answer
from turnkeep_server.api.http.ai_sdk.inputs import Held, read_input
from turnkeep_server.api.http.ai_sdk.messages import messages_of
from turnkeep_server.api.http.chats.chat import Chat, route
from turnkeep_server.api.http.chats.narration import Opened
from turnkeep_server.api.http.decoding import decoded
from turnkeep_server.api.http.exchange import Exchange
from turnkeep_server.api.http.gateway import Gateway
from turnkeep_server.api.http.sse import EventStream
from turnkeep_server.base.errors import Refusal, forget_frames, invalid

_PATHS = "Post to /ai-sdk/AGENT or to its /CHAT/stop, or get its /CHAT/stream or /CHAT/messages."


async def serve(exchange: Exchange, gateway: Gateway) -> None:
    stream = EventStream(exchange, {"x-vercel-ai-ui-message-stream": "v1"})
    try:
        agent_id, chat_id, action = route(exchange.path)
        look = Chat(gateway, agent_id, chat_id).look
        match exchange.method, action:
            case "POST", "":
                await _post(gateway, agent_id, stream)
            case "GET", "stream":
                chat = await look()
                if opened := (await chat.history()).current:
                    await _rejoin(chat, opened, stream, Held())
                else:
                    await exchange.respond(204, b"", "text/plain")
            case "GET", "messages":
                await exchange.respond_json(200, await messages_of(await (await look()).history()))
            case "POST", "stop":
                await exchange.respond_json(200, {"stopped": await (await look()).stop()})
            case _:
                await exchange.respond_text(404, _PATHS)
    except Refusal as refusal:
        forget_frames(refusal)
        if exchange.has_started:
            await stream.send({"type": "error", "errorText": str(refusal)})
            await stream.end(says_done=True)
        else:  # The SDK makes the body its error's message.
            status, headers = failures.status_of(refusal), failures.headers_of(refusal)
            await exchange.respond(
                status, str(refusal).encode(), "text/plain; charset=utf-8", headers
            )


async def _post(gateway: Gateway, agent_id: str, stream: EventStream) -> None:
    chat_id, post, held, retry = await decoded(await gateway.body(), read_input)
    chat = await Chat(gateway, agent_id, chat_id).look()
    if retry and retry.message_id and chat.session.state == v1.AGENT_STATE_COMPLETED:
        raise invalid("messageId", "a finished answer cannot be written again; send a new message")
    await chat.take(post, again=retry is not None)
    del post
    if chat.has_message and retry and not chat.has_failed:
        await chat.start()  # In case it never arrived.
    elif chat.has_message:
        answer = Answer(stream, Held())
        if ending := await chat.send(answer.show):
            await answer.finish(ending)
            return
    opened = held.opened or (await chat.history()).current
    if opened is None or not chat.session.session_id:
        raise invalid("messages", "the last one must be the user's, since this chat is new")
    await _rejoin(chat, opened, stream, held)


async def _rejoin(chat: Chat, opened: Opened, stream: EventStream, held: Held) -> None:
    answer = Answer(stream, held)
    await answer.show(opened)
    await answer.finish(await chat.rejoin(answer.show, opened))
