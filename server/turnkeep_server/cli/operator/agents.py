"""`turnkeep agents`: lists agents, and keeps the versions of an owner's own."""

import difflib
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from google.protobuf.message import Message

from turnkeep import v1
from turnkeep_server.base.errors import SetupError, quoted
from turnkeep_server.cli.operator.agent_files import as_toml, read_agent
from turnkeep_server.cli.operator.reading import Sessions
from turnkeep_server.cli.output import wording
from turnkeep_server.cli.output.text import Page, brief, json_line, print_json

# What follows each action, and how many operands that is after the id.
_USAGE = {
    "put": ("ID FILE", (1,)),
    "versions": ("ID", (0,)),
    "show": ("ID [N]", (0, 1)),
    "diff": ("ID [OLD [NEW]]", (0, 1, 2)),
    "rollback": ("ID [N]", (0, 1)),
    "delete": ("ID", (0,)),
}


def agents(sessions: Sessions, flags: Namespace) -> None:
    if flags.base_version is not None and flags.action != "put":
        raise SetupError("--base-version goes only with `agents put`")
    if flags.action == "list":
        _list(sessions, flags)
        return
    usage, counts = _USAGE[flags.action]
    if flags.agent is None or len(flags.operands) not in counts:
        raise SetupError(f"write it as `turnkeep agents {flags.action} {usage}`")
    getattr(_Actions(sessions, flags), flags.action)(*flags.operands)


def _list(sessions: Sessions, flags: Namespace) -> None:
    found = sessions.call(sessions.stub.ListAgents, v1.ListAgentsRequest()).agents
    if flags.json:
        print_json(found)
        return
    rows = (
        (
            agent.agent_id + (" (default)" if agent.is_default else ""),
            agent.model,
            brief(", ".join(agent.tools), 60),
            brief(agent.description),
            agent.version,
        )
        for agent in found
    )
    Page(sys.stdout).table(("AGENT", "MODEL", "TOOLS", "DESCRIPTION", "VERSION"), rows)


class _Actions:
    """A method for each action on one stored agent."""

    def __init__(self, sessions: Sessions, flags: Namespace) -> None:
        self._call, self._stub = sessions.call, sessions.client.agent_stub
        self._flags, self._id = flags, flags.agent
        self._page = Page(sys.stdout)

    def put(self, file: str) -> None:
        agent, base = read_agent(Path(file)), self._flags.base_version
        request = v1.PutAgentRequest(
            agent_id=self._id,
            description=agent.description,
            config=agent.config,
            base_version=None if base is None else _number(str(base), least=0),
        )
        response = self._call(self._stub.PutAgent, request)
        self._say(response, f"version {response.version} is current")

    def versions(self) -> None:
        if self._flags.json:
            print_json(each for page in self._pages() for each in page.versions)
            return
        rows = (
            (
                f"{each.version} (current)"
                if each.version == page.current_version
                else f"{each.version}",
                wording.moment(each.create_time),
                each.principal,
                brief(each.description),
            )
            for page in self._pages()
            for each in page.versions
        )
        self._page.table(("VERSION", "PUT", "BY", "DESCRIPTION"), rows)

    def show(self, number: str = "") -> None:
        found = self._version(_number(number) if number else self._current())
        if self._flags.json:
            print_json([found])
        else:
            sys.stdout.writelines(f"{line}\n" for line in as_toml(found))

    def diff(self, *sides: str) -> None:
        """With none, it shows the last change. A lone file is new, and a lone number is old."""
        current = str(self._current())
        if not sides:
            sides = (str(self._before(int(current))), current)
        elif len(sides) == 1:
            sides = (sides[0], current) if sides[0].isdecimal() else (current, sides[0])
        old, new = (
            as_toml(self._version(_number(side)) if side.isdecimal() else read_agent(Path(side)))
            for side in sides
        )
        before, after = (f"{self._id}@{side}" if side.isdecimal() else side for side in sides)
        lines = list(difflib.unified_diff(old, new, before, after, lineterm=""))
        if self._flags.json:
            sys.stdout.write(json_line({"diff": lines}))
        else:
            sys.stdout.writelines(f"{line}\n" for line in lines)

    def rollback(self, number: str = "") -> None:
        version = _number(number) if number else self._before(self._current())
        request = v1.SetAgentVersionRequest(agent_id=self._id, version=version)
        self._say(self._call(self._stub.SetAgentVersion, request), f"version {version} is current")

    def delete(self) -> None:
        response = self._call(self._stub.DeleteAgent, v1.DeleteAgentRequest(agent_id=self._id))
        if not response.deleted:
            raise SetupError(f"you have stored no agent {quoted(self._id)}")
        self._say(response, "deleted")

    def _pages(self, through: int = 0, size: int = 0) -> Iterator[v1.ListAgentVersionsResponse]:
        request = v1.ListAgentVersionsRequest(
            agent_id=self._id, through_version=through, page_size=size
        )
        while True:
            yield (page := self._call(self._stub.ListAgentVersions, request))
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    def _current(self) -> int:
        return next(self._pages(size=1)).current_version

    def _before(self, version: int) -> int:
        if version == 1 or not next(self._pages(version - 1, 1)).versions:
            raise SetupError(f"{self._id} has no version before {version}")
        return version - 1

    def _version(self, number: int) -> v1.AgentVersion:
        found = next(self._pages(number, 1)).versions
        if not found or found[0].version != number:
            raise SetupError(f"{self._id} has no version {number}")
        return found[0]

    def _say(self, response: Message, words: str) -> None:
        if self._flags.json:
            print_json([response])
        else:
            self._page.line(f"{self._id}: {words}")


def _number(text: str, least: int = 1) -> int:
    if not (text.isdecimal() and len(text) < 10 and int(text) >= least):
        raise SetupError(f"{quoted(text)} is not the number of a version")
    return int(text)
