"""Sorts the deltas of a Chat Completions stream into tool calls."""

from msgspec import Raw, Struct

from turnkeep_server.models.wire.arguments import argument_text, is_json, said_once
from turnkeep_server.models.wire.assembly import Assembly, OpenCall
from turnkeep_server.models.wire.format import Json


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: Raw = Raw()


class CallDelta(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Json | None = None  # Gemini's thought signature.


class Calls:
    """Servers leave out, repeat or delay both id and index."""

    def __init__(self, assembly: Assembly) -> None:
        self._assembly = assembly
        self._by_index: dict[int | None, OpenCall] = {}  # `None` holds the latest.
        self._by_id: dict[tuple[str, int | None], OpenCall] = {}
        self._guessed: list[tuple[OpenCall, OpenCall, int | None]] = []

    def read(self, delta: CallDelta) -> None:
        function = delta.function or _Function()
        call_id, name = delta.id or "", function.name or ""
        fragment = argument_text(function.arguments)
        call = self._by_id.get((call_id, delta.index)) or self._by_index.get(delta.index)
        if call is None or (call_id and call.id and call_id != call.id):
            call = self._assembly.add_call(call_id, name)
        elif name and call.name and (name != call.name or _is_whole(call)):
            if name == call.name:  # It may turn out to be the same call again.
                self._assembly.flush()
                self._assembly.shows_arguments = False
            first, call = call, self._assembly.add_call(call_id, name)
            self._guessed.append((first, call, delta.index))
        call.id, call.name = call.id or call_id, call.name or name
        self._by_index[delta.index] = self._by_index[None] = call
        if call_id:
            self._by_id[call_id, delta.index] = call
        self._assembly.add_arguments(call, fragment)
        if delta.extra_content:
            self._assembly.keep(call.part, {"extra_content": delta.extra_content})

    def drop_echoes(self) -> None:
        """A server that repeats a finished call has not asked for it twice.

        Under one id, the arguments are joined whatever they are: if they differ, neither runs.
        """
        for first, second, index in reversed(self._guessed):
            joined = first.arguments + second.arguments
            is_one_id = first.id and (second.id or index is not None)
            is_same = index is not None and said_once(joined) != joined
            if second.name == first.name and (is_one_id or is_same or not second.fragments):
                first.fragments = [joined]
                self._assembly.calls.remove(second)
                self._assembly.parts[:] = [p for p in self._assembly.parts if p is not second.part]


def _is_whole(call: OpenCall) -> bool:
    last = call.fragments[-1] if call.fragments else ""
    return last.rstrip().endswith("}") and is_json(call.arguments)
