"""The process that holds one model. Arguments: the model's source, and a socket's descriptor.

Downloading, loading and reading a prompt cannot be interrupted from Python, and a model can run
the machine out of memory. A process of its own can simply be killed, and dies alone.
"""

import contextlib
import ctypes
import itertools
import os
import signal
import socket
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from turnkeep_server.models.local.protocol import Failed, Finished, Ready, Report, Request, Text
from turnkeep_server.models.local.weights import find_weights

_PR_SET_PDEATHSIG = 1
_BAD_GRAMMAR = "Invalid grammar"
_OVERFLOW = "Prompt sequence length is greater than"


def _load(folder: Path) -> Any:
    from mistralrs import ModelDType, Runner, Which

    # Half precision is emulated on most processors, and several times slower.
    dtype = ModelDType.F32 if sys.platform == "linux" else ModelDType.Auto
    which: Any = Which.Plain(model_id=str(folder), dtype=dtype)
    return Runner(which, max_seqs=1, prefix_cache_n=4, token_source="none")


def _knows_tools(folder: Path) -> bool:
    templates = (folder / "chat_template.jinja", folder / "tokenizer_config.json")
    return any(b"tool_calls" in path.read_bytes() for path in templates if path.exists())


def _begin(runner: Any, request: Request, grammar: str | None) -> Any:
    from mistralrs import ChatCompletionRequest

    return runner.send_chat_completion_request(
        ChatCompletionRequest(
            model="default",
            messages=request.messages,
            max_tokens=request.max_tokens,
            temperature=request.temperature,
            grammar=grammar,
            grammar_type="lark" if grammar else None,
            stream=True,
        )
    )


def _generate(runner: Any, request: Request) -> Iterator[Report]:
    chunks = iter(_begin(runner, request, request.grammar))
    try:
        first = next(chunks)
    except ValueError as error:
        if _BAD_GRAMMAR not in str(error):
            raise
        chunks = iter(_begin(runner, request, request.loose_grammar))
        first = next(chunks)
    for chunk in itertools.chain([first], chunks):
        choice = chunk.choices[0]
        if choice.delta.reasoning_content:
            yield Text(choice.delta.reasoning_content, is_reasoning=True)
        if choice.delta.content:
            yield Text(choice.delta.content)
        if choice.finish_reason:
            usage = chunk.usage
            yield Finished(
                choice.finish_reason == "length", usage.prompt_tokens, usage.completion_tokens
            )
            return
    yield Failed("its reply broke off")


def _silence_stderr() -> None:
    sys.stderr.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def _serve(source: str, server: socket.socket) -> None:
    def send(report: Report) -> None:
        server.sendall(msgspec.json.encode(report) + b"\n")

    try:
        folder = find_weights(source)
        _silence_stderr()  # It was kept for the download's progress bar.
        runner = _load(folder)
    except Exception as error:
        send(Failed(str(error)))
        return
    send(Ready(knows_tools=_knows_tools(folder)))
    for line in server.makefile("rb"):
        try:
            for report in _generate(runner, msgspec.json.decode(line, type=Request)):
                send(report)
        except ValueError as error:
            send(Failed(str(error), is_overflow=_OVERFLOW in str(error)))


def main() -> None:
    # Linux kills the process when the server dies. Elsewhere it ends on next using the socket.
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    os.nice(5)  # Inference takes every core, and the server must still get its turn.
    source, descriptor = sys.argv[1:]
    with contextlib.suppress(ConnectionError), socket.socket(fileno=int(descriptor)) as server:
        _serve(source, server)


if __name__ == "__main__":
    main()
