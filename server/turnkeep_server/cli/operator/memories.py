"""`turnkeep memories` and `turnkeep erase`: what is kept about an end user."""

import sys
from argparse import Namespace
from collections.abc import Iterator

from turnkeep import v1
from turnkeep_server.base.errors import SetupError, quoted
from turnkeep_server.cli.operator.reading import Sessions
from turnkeep_server.cli.output import wording
from turnkeep_server.cli.output.text import Page, print_json

_ERASE_SECONDS = 3600


def memories(sessions: Sessions, flags: Namespace) -> None:
    if flags.delete is not None:
        request = v1.DeleteMemoryRequest(user_id=flags.user, memory_id=flags.delete)
        response = sessions.call(sessions.stub.DeleteMemory, request)
        if not response.deleted:
            raise SetupError(f"{quoted(flags.user)} has no memory {quoted(flags.delete)}")
        if flags.json:
            print_json([response])
        else:
            Page(sys.stdout).line(f"{flags.delete}: deleted")
    elif flags.json:
        print_json(_matching(sessions, flags))
    else:
        rows = (
            (memory.memory_id, wording.moment(memory.create_time), memory.text)
            for memory in _matching(sessions, flags)
        )
        Page(sys.stdout).table(("MEMORY", "SAVED", "TEXT"), rows)


def erase(sessions: Sessions, flags: Namespace) -> None:
    request = v1.EraseUserRequest(user_id=flags.user)
    erased = sessions.client.call(sessions.stub.EraseUser, request, timeout=_ERASE_SECONDS)
    if flags.json:
        print_json([erased])
    else:
        Page(sys.stdout).line(
            f"{flags.user}: erased (sessions: {erased.sessions}, memories: {erased.memories}, "
            f"schedules: {erased.schedules})"
        )


def _matching(sessions: Sessions, flags: Namespace) -> Iterator[v1.Memory]:
    request = v1.ListMemoriesRequest(user_id=flags.user, query=flags.search)
    while True:
        page = sessions.call(sessions.stub.ListMemories, request)
        yield from page.memories
        if not page.next_page_token:
            return
        request.page_token = page.next_page_token
