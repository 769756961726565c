"""Time added to a question for Claude Code, over running it directly: the median of paired runs.

It is the tests' own copy, with an empty home and a dummy key, and its model answers at once. Run
directly, it has the flags that the server gives it.
"""

import asyncio
import json
import tempfile
import time
from statistics import median

from tests.bench.load import ms_since
from tests.bench.script import Turn
from tests.support.clis import INSTALLED, ClaudeCode, CliModel
from tests.support.scripted import Say
from turnkeep_server.backends.adapters.claude_code import _ARGUMENTS

MOST = {"added_percent": 10}


async def measure(stack, load, size):
    turn = Turn()
    async with CliModel() as model:
        model.respond = lambda _: Say(turn.reply)
        cli = ClaudeCode(model, stack.folder)
        stack.environ |= cli.environ
        server = await stack.launch(cli.toml())

        async def served_ms():
            config, start = {"backend": cli.name, "model": cli.model_name}, time.monotonic()
            load.check_result(turn, await server.api.run(turn.message, config=config))
            return ms_since(start)

        exits_ms = []

        async def direct_ms():
            with tempfile.TemporaryDirectory(dir=stack.folder) as home:
                start = time.monotonic()
                output, took_ms = await _ask(cli, home, turn.message)
                exits_ms.append(ms_since(start) - took_ms)
            load.check(output == turn.reply, "a wrong reply from the CLI itself")
            return took_ms

        pairs = []
        for number in range(1 + size.consults):
            order = (direct_ms, served_ms) if number % 2 else (served_ms, direct_ms)
            times = {run: await run() for run in order}
            pairs.append((times[direct_ms], times[served_ms]))
    del pairs[0]  # It pays for the server's probe, and for reading the program from disk.
    return {
        "direct_ms": median(direct for direct, _ in pairs),
        "direct_exit_ms": median(exits_ms),
        "added_ms": median(served - direct for direct, served in pairs),
        "added_percent": median(served / direct - 1 for direct, served in pairs) * 100,
    }


async def _ask(cli, home, question):
    """Gives the answer and the time until it came. The CLI's exit is not counted."""
    settings = {"CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1", "DISABLE_AUTOUPDATER": "1"}
    folders = dict.fromkeys(("HOME", "TMPDIR", "CLAUDE_CODE_TMPDIR"), home)
    start = time.monotonic()
    process = await asyncio.create_subprocess_exec(
        INSTALLED / cli.program,
        *_ARGUMENTS,
        f"--model={cli.model_name}",
        cwd=tempfile.mkdtemp(dir=home),
        env=cli.environ | cli.env | settings | folders,
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
    )
    try:
        message = {"type": "user", "message": {"role": "user", "content": question}}
        process.stdin.write(json.dumps(message | {"client_composed": True}).encode() + b"\n")
        while (event := json.loads(await process.stdout.readline()))["type"] != "result":
            pass
        return event["result"], ms_since(start)
    finally:
        process.stdin.close()
        await process.communicate()
