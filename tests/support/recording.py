"""A receiver that keeps what it is given, and ways to look for processes left behind."""

import asyncio
import contextlib
import json
import os

import psutil

from turnkeep_server.backends.backend import Decision


class Recording:
    def __init__(self, *decisions):
        """Approvals take `decisions` in order, and then wait for ever."""
        self.decisions = list(decisions)
        self.deltas, self.messages, self.events, self.sessions, self.asked = [], [], [], [], []
        self.actions = []
        self.draft = self.thoughts = ""
        self.tokens = (0, 0, 0, 0)
        self.cost = self.withdrawn = 0
        self._changed = asyncio.Event()

    async def until(self, condition):
        async with asyncio.timeout(60):
            while not condition():
                self._changed.clear()
                await self._changed.wait()

    def on(self, channel):
        return [event for event in self.events if event.channel == channel]

    async def text(self, delta):
        self.deltas.append(delta)
        self.draft += delta
        self._changed.set()

    async def reasoning(self, delta):
        self.thoughts += delta

    async def message_end(self):
        self.messages.append(self.draft)
        self.draft = ""

    async def event(self, event):
        self.events.append(event)
        self._changed.set()

    async def session(self, session_id):
        self.sessions.append(session_id)

    async def usage(self, usage):
        self.cost += usage.cost_micros
        new = (usage.input_tokens, usage.output_tokens)
        new += (usage.cached_input_tokens, usage.reasoning_tokens)
        self.tokens = tuple(map(sum, zip(self.tokens, new, strict=True)))

    async def auto_approve(self, name, arguments_json, action):
        return ALLOW

    async def approve(self, name, arguments_json, action):
        self.asked.append((name, json.loads(arguments_json)))
        self.actions.append(action)
        self._changed.set()
        if self.decisions:
            return self.decisions.pop(0)
        try:
            await asyncio.Future()
        finally:
            self.withdrawn += 1
            self._changed.set()


ALLOW, DENY = Decision(True), Decision(False, "not today")


def processes_in(folder):
    """The live processes that work in `folder` or below it, under whatever path they see it."""
    inside = {
        (each.st_dev, each.st_ino) for each in map(os.stat, [p for p, _, _ in os.walk(folder)])
    }
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            is_named = (process.cwd() + "/").startswith(f"{folder}/")
            if (
                is_named
                or ((cwd := os.stat(f"/proc/{process.pid}/cwd")).st_dev, cwd.st_ino) in inside
            ):
                found.append(process)
    return found
