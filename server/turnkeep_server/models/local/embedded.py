"""A model that runs in a child process, one call at a time."""

import asyncio
import socket
import zlib
from dataclasses import dataclass

import msgspec

from turnkeep import v1
from turnkeep_server.base import limits
from turnkeep_server.base.processes.launcher import Child, start_module
from turnkeep_server.core.log.conversation.replies import Reply
from turnkeep_server.models.gate import Gate
from turnkeep_server.models.local.prompting import CallSplitter, request_for
from turnkeep_server.models.local.protocol import Failed, Finished, Ready, Report, Text
from turnkeep_server.models.model import Draft, ModelError, Prompt, Rebuilt
from turnkeep_server.models.wire.answers import check_answer
from turnkeep_server.stored.v1.record_pb2 import Sent

_ATTEMPTS = 3
_CAUSE_CHARACTERS = 500


@dataclass(slots=True)
class _Worker:
    process: Child
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    knows_tools: bool = False


class EmbeddedModel:
    def __init__(self, name: str, source: str) -> None:
        self._name = f"local:{name}"
        self._source = source
        self._one_at_a_time = Gate(1)
        self._worker: _Worker | None = None

    async def load(self) -> None:
        with self._one_at_a_time.in_line("") as turn:
            await turn
            await self._loaded()

    async def reply(self, prompt: Prompt, draft: Draft) -> Reply:
        """Asks again after a reply that is no answer."""
        tools = [tool.name for tool in prompt.tools]
        may_be_silent = prompt.messages[-1].role == "tool"
        for attempt in range(1, _ATTEMPTS + 1):
            reply = await self._attempt(prompt, draft)
            try:
                if reply.stop_reason == v1.STOP_REASON_END_TURN:
                    check_answer(reply.text, tools, may_be_silent=may_be_silent)
                return reply
            except ModelError as error:
                why = f"{self._name} {error}"
            if attempt < _ATTEMPTS:
                await draft.restart(why)
        message = f"{why} (attempt {_ATTEMPTS} of {_ATTEMPTS})"
        raise ModelError(v1.ERROR_REASON_PROVIDER_MALFORMED_REPLY, message, retryable=True)

    async def _attempt(self, prompt: Prompt, draft: Draft) -> Reply:
        reply = Reply(self._name)
        splitter = CallSplitter(enabled=bool(prompt.tools) and prompt.tool_choice != "none")

        def add_text(text: str) -> None:
            if text:
                reply.text += text
                draft.add_text(text)

        async with self._one_at_a_time.place(prompt, draft):
            worker = await self._loaded()
            body = msgspec.json.encode(request_for(prompt, knows_tools=worker.knows_tools))
            reply.sent = Sent(checksum=zlib.crc32(body))
            try:
                worker.writer.write(body + b"\n")
                while isinstance(report := await self._receive(worker), Text):
                    if report.is_reasoning:
                        reply.reasoning += report.text
                        draft.add_reasoning(report.text)
                    else:
                        add_text(splitter.feed(report.text))
            except BaseException:
                # Nothing else stops the engine while it reads a prompt. The next call loads anew.
                await self.close()
                raise
        if isinstance(report, Failed):
            raise self._call_error(report)
        assert isinstance(report, Finished)
        add_text(splitter.finish())
        reply.calls = splitter.calls
        reply.usage = v1.Usage(input_tokens=report.input_tokens, output_tokens=report.output_tokens)
        if report.is_cut:
            reply.stop_reason = v1.STOP_REASON_MAX_TOKENS
        elif reply.calls:
            reply.stop_reason = v1.STOP_REASON_TOOL_CALLS
        return reply

    async def close(self) -> None:
        if worker := self._worker:
            self._worker = None
            worker.process.kill()
            worker.writer.transport.abort()
            await asyncio.shield(asyncio.to_thread(worker.process.wait))

    async def _loaded(self) -> _Worker:
        if self._worker and self._worker.process.poll() is None:
            return self._worker
        await self.close()
        worker = self._worker = await _start(self._source)
        try:
            if isinstance(report := await self._receive(worker), Failed):
                raise ModelError(
                    v1.ERROR_REASON_PROVIDER_UNAVAILABLE,
                    f"cannot load {self._name}",
                    detail=_cause(report),
                )
        except BaseException:
            await self.close()
            raise
        assert isinstance(report, Ready)
        worker.knows_tools = report.knows_tools
        return worker

    async def _receive(self, worker: _Worker) -> Report:
        try:
            line = await worker.reader.readuntil()
        except (asyncio.IncompleteReadError, ConnectionError):
            message = f"the process that runs {self._name} died, perhaps for lack of memory"
            raise ModelError(
                v1.ERROR_REASON_PROVIDER_UNAVAILABLE, message, retryable=True
            ) from None
        report: Report = msgspec.json.decode(line, type=Report)
        return report

    def _call_error(self, failure: Failed) -> ModelError:
        if failure.is_overflow:
            message = f"the conversation does not fit the context window of {self._name}"
            return ModelError(v1.ERROR_REASON_CONTEXT_OVERFLOW, message)
        message = f"{self._name} failed: {_cause(failure)}"
        return ModelError(v1.ERROR_REASON_PROVIDER_REJECTED, message)


def rebuilt(prompt: Prompt, sent: Sent) -> Rebuilt:
    """Only the loaded weights say whether they know tools, so the checksum tells it here."""
    for knows_tools in (False, True):
        body = msgspec.json.encode(request_for(prompt, knows_tools=knows_tools))
        if has_checksum := zlib.crc32(body) == sent.checksum:
            break
    return Rebuilt(body.decode(), has_checksum)


def _cause(failure: Failed) -> str:
    return failure.message.strip().partition("\n")[0][:_CAUSE_CHARACTERS]


async def _start(source: str) -> _Worker:
    ours, theirs = socket.socketpair()
    with theirs:
        reader, writer = await asyncio.open_unix_connection(sock=ours, limit=limits.REPLY_BYTES)
        # This must run on the loop's thread: the worker is killed when its parent thread ends.
        process = start_module(
            "turnkeep_server.models.local.worker",
            source,
            str(theirs.fileno()),
            socket=theirs.fileno(),
            shows_stderr=True,  # For the download's progress bar.
        )
        return _Worker(process, reader, writer)
